//! Prints the figures of a group of paths, and their geometric means.

use serde_json::{Map, Value};

/// The headings, and the keys of their figures.
const COLUMNS: [(&str, &str); 8] = [
    ("p50 ms", "p50_ms"),
    ("p95 ms", "p95_ms"),
    ("p99 ms", "p99_ms"),
    ("goodput%", "goodput_percent"),
    ("fps", "fps"),
    ("keys", "key_frames"),
    ("screen ms", "screen_p50_ms"),
    ("fr.delay s", "frames_delay_s"),
];

pub struct Table {
    group: &'static str,
    json: bool,
    /// By contestant, its figures on each path.
    rows: Vec<(String, Vec<Value>)>,
}

impl Table {
    pub fn new(group: &'static str, json: bool) -> Self {
        Self { group, json, rows: Vec::new() }
    }

    pub fn add(&mut self, path: &str, contestant: &str, figures: Value) {
        if self.rows.is_empty() && !self.json {
            print_row(self.group, "", COLUMNS.map(|(heading, _)| heading.to_owned()));
        }
        self.print(path, contestant, figures.clone());
        match self.rows.iter_mut().find(|row| row.0 == contestant) {
            Some((_, all)) => all.push(figures),
            None => self.rows.push((contestant.into(), vec![figures])),
        }
    }

    pub fn finish(self) {
        for (contestant, all) in &self.rows {
            let mean = |key: &str| {
                let logs = all.iter().map(|figures| figures[key].as_f64().map(f64::ln));
                Some((key.to_owned(), (logs.sum::<Option<f64>>()? / all.len() as f64).exp().into()))
            };
            let means: Map<_, _> = COLUMNS.iter().filter_map(|(_, key)| mean(key)).collect();
            self.print("geometric mean", contestant, means.into());
        }
    }

    fn print(&self, path: &str, contestant: &str, mut figures: Value) {
        if self.json {
            for (key, name) in [("group", self.group), ("path", path), ("contestant", contestant)] {
                figures[key] = name.into();
            }
            return println!("{figures}");
        }
        let cell = |key| figures[key].as_f64().map(|it| format!("{it:.1}")).unwrap_or_default();
        print_row(path, contestant, COLUMNS.map(|(_, key)| cell(key)));
    }
}

fn print_row(path: &str, contestant: &str, cells: [String; COLUMNS.len()]) {
    let cells = cells.map(|cell| format!("{cell:>11}")).concat();
    println!("{path:28}{contestant:10}{}", cells.trim_end());
}
