//! Numbers and dates as programs and spreadsheets write them, read exactly.

use std::str::FromStr;

/// A unit of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// `ns`
    Nanoseconds = 0,
    /// `us`
    Microseconds = 3,
    /// `ms`
    Milliseconds = 6,
    /// `s`
    Seconds = 9,
}

impl FromStr for Unit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "ns" | "nanos" | "nsec" => Ok(Self::Nanoseconds),
            "us" | "µs" | "μs" | "micros" | "usec" => Ok(Self::Microseconds),
            "ms" | "millis" | "msec" => Ok(Self::Milliseconds),
            "s" | "sec" | "seconds" => Ok(Self::Seconds),
            _ => Err("give ns, us, ms or s"),
        }
    }
}

/// What marks a file's decimals. The other of the two may group thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Separator {
    Point,
    Comma,
    /// Nothing so far has shown which.
    Unknown,
}

impl Separator {
    /// What the number `text` shows by itself. `1,234` shows nothing.
    pub(super) fn shown_by(text: &str) -> Self {
        let digits = text.trim().trim_start_matches(['-', '+']);
        let is_number =
            digits.chars().all(|it| it.is_ascii_digit() || ".,".contains(it) || is_space(it));
        let Some(last) = digits.rfind(['.', ',']).filter(|_| is_number && digits.len() > 1) else {
            return Self::Unknown;
        };
        let (before, mark, after) = (&digits[..last], &digits[last..=last], &digits[last + 1..]);
        let [decimal, grouping] =
            if mark == "." { [Self::Point, Self::Comma] } else { [Self::Comma, Self::Point] };
        match after.len() == 3 {
            true if before.contains(mark) => grouping,
            false if before.contains(mark) => Self::Unknown,
            true if (1..=3).contains(&before.len()) && !before.starts_with('0') => Self::Unknown,
            _ => decimal,
        }
    }
}

/// Whether some locale groups thousands with it.
fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\'' | '\u{a0}' | '\u{2019}' | '\u{202f}')
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum BadNumber {
    Malformed,
    Ambiguous,
    OutOfRange,
    /// It has the form in which a spreadsheet saves a number of twelve digits or more.
    Rounded,
}

pub(super) fn is_missing(text: &str) -> bool {
    const MISSING: [&str; 9] = ["", "-", "na", "n/a", "#n/a", "nan", "-nan", "null", "none"];
    !text.starts_with(|it: char| it.is_ascii_digit())
        && MISSING.iter().any(|it| it.eq_ignore_ascii_case(text))
}

/// `text` times ten to the power of `scale`, to the nearest whole number.
pub(super) fn scaled(text: &str, scale: i32, separator: Separator) -> Result<i64, BadNumber> {
    let decimal = match separator {
        Separator::Unknown if text.contains(['.', ',']) => {
            Separator::shown_by(text.split(['e', 'E']).next().unwrap_or(text))
        }
        Separator::Unknown => Separator::Point,
        known => known,
    };
    let (point, grouping) = if decimal == Separator::Comma { (',', '.') } else { ('.', ',') };
    let unsigned = text.strip_prefix(['-', '\u{2212}']);
    let mut characters = unsigned.unwrap_or(text.strip_prefix('+').unwrap_or(text)).chars();
    let (mut mantissa, mut digits, mut exponent) = (0u64, 0, scale);
    // How many digits there were at the point, and at the latest thousands separator.
    let (mut point_at, mut group_at) = (None, None);
    let ends_group =
        |group_at: Option<i32>, digits: i32| group_at.is_none_or(|at| digits - at == 3);
    while let Some(character) = characters.next() {
        match character {
            '0'..='9' => {
                digits += 1;
                // Digits past the nineteenth are below a nanosecond, or out of range.
                if mantissa < 1_000_000_000_000_000_000 {
                    mantissa = mantissa * 10 + (character as u64 - '0' as u64);
                    exponent -= i32::from(point_at.is_some());
                } else {
                    exponent += i32::from(point_at.is_none());
                }
            }
            'e' | 'E' => {
                let power: i16 = characters.as_str().parse().or(Err(BadNumber::Malformed))?;
                exponent += i32::from(power);
                if character == 'E' && power >= 11 && digits <= 6 && exponent >= 6 {
                    return Err(BadNumber::Rounded);
                }
                break;
            }
            _ if point_at.is_some() || !ends_group(group_at, digits) => {
                return Err(BadNumber::Malformed);
            }
            _ if character == point => point_at = Some(digits),
            _ if digits > 0 && (character == grouping || is_space(character)) => {
                group_at = Some(digits)
            }
            _ => return Err(BadNumber::Malformed),
        }
    }
    if digits == 0 || !ends_group(group_at, point_at.unwrap_or(digits)) {
        return Err(BadNumber::Malformed);
    } else if decimal == Separator::Unknown {
        return Err(BadNumber::Ambiguous);
    }
    let power = 10u64.checked_pow(exponent.unsigned_abs());
    let value = match exponent >= 0 {
        true => power.and_then(|power| mantissa.checked_mul(power)),
        false => Some(power.map_or(0, |power| mantissa.saturating_add(power / 2) / power)),
    };
    // Up to the year 2116, so that any two have a difference.
    let value = value.filter(|&value| value < 1 << 62).ok_or(BadNumber::OutOfRange)? as i64;
    Ok(if unsigned.is_some() { -value } else { value })
}

/// A count or an id, which pandas may write as `12.0`.
pub(super) fn whole(text: &str, separator: Separator) -> Option<u64> {
    text.parse().ok().or_else(|| {
        let mut readings = [separator, Separator::Point, Separator::Comma].into_iter();
        let thousandths =
            readings.find_map(|it| scaled(text, 3, it).ok().filter(|it| it % 1000 == 0));
        (thousandths? / 1000).try_into().ok()
    })
}

/// Unix nanoseconds of an ISO 8601 date and time, in UTC unless it says otherwise. PresentMon
/// leaves out leading zeros.
pub(super) fn date_time(text: &str) -> Option<i64> {
    let (date, clock) = text.split_once(['T', ' '])?;
    let (clock, zone) = clock.split_at(clock.find(['Z', '+', '-']).unwrap_or(clock.len()));
    let (mut date, mut clock) = (date.splitn(3, '-'), clock.trim().splitn(3, ':'));
    let year = date.next()?.parse().ok().filter(|year| (1900..2100).contains(year))?;
    let month = date.next()?.parse::<u8>().ok()?.try_into().ok()?;
    let day = time::Date::from_calendar_date(year, month, date.next()?.parse().ok()?).ok()?;
    let minute = day.with_hms(clock.next()?.parse().ok()?, clock.next()?.parse().ok()?, 0).ok()?;
    let nanos = scaled(&clock.next()?.replace(',', "."), 9, Separator::Point).ok()?;
    let east: i64 = match zone {
        "" | "Z" => 0,
        _ => format!("{:0<5}", zone.replace(':', "")).parse::<i16>().ok()?.into(),
    };
    let seconds = minute.assume_utc().unix_timestamp() - east / 100 * 3600 - east % 100 * 60;
    (0..61_000_000_000).contains(&nanos).then(|| seconds * 1_000_000_000 + nanos)
}

#[cfg(test)]
mod tests {
    use super::Separator::{Comma, Point, Unknown};
    use super::*;

    #[test]
    fn numbers_are_read_exactly() {
        for (text, scale, separator, value) in [
            ("1798902082.325844123", 9, Point, 1_798_902_082_325_844_123),
            ("1798902082325844123", 0, Unknown, 1_798_902_082_325_844_123),
            ("16.66666666666666666666666", 6, Point, 16_666_667),
            ("-1,234.5", 3, Point, -1_234_500),
            ("1.234,5", 3, Comma, 1_234_500),
            ("1\u{a0}234,5", 3, Unknown, 1_234_500),
            ("1.5e-05", 9, Point, 15_000),
            (".5", 3, Point, 500),
        ] {
            assert_eq!(scaled(text, scale, separator), Ok(value), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_read_for_sure_is_refused() {
        for (text, separator, fault) in [
            ("1,234", Unknown, BadNumber::Ambiguous),
            ("1,23", Point, BadNumber::Malformed),
            ("1.2.3", Point, BadNumber::Malformed),
            ("12 ms", Point, BadNumber::Malformed),
            ("inf", Point, BadNumber::Malformed),
            ("1e300", Point, BadNumber::OutOfRange),
            ("1.7989E+12", Point, BadNumber::Rounded),
        ] {
            assert_eq!(scaled(text, 6, separator), Err(fault), "{text}");
        }
    }

    #[test]
    fn dates_count_from_1970_in_utc() {
        for text in [
            "2001-09-09T01:46:40.25Z",
            "2001-9-9 1:46:40.250000000",
            "2001-09-08 22:16:40,25-03:30",
        ] {
            assert_eq!(date_time(text), Some(1_000_000_000_250_000_000), "{text}");
        }
        assert_eq!(date_time("2001-02-30 00:00:00"), None);
    }
}
