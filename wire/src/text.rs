/// The most of a peer's text that is shown.
const MAX_CHARS: usize = 200;

/// A peer's `text`, short, and without the characters that command a terminal or reorder a line.
///
/// ```
/// assert_eq!(castflow_wire::printable("Zoë's \x1b[2J\u{202e}TV"), "Zoë's �[2J�TV");
/// ```
pub fn printable(text: &str) -> String {
    let reorders = |it| matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown =
        |it: char| if it.is_control() || reorders(it) { char::REPLACEMENT_CHARACTER } else { it };
    text.chars().take(MAX_CHARS).map(shown).collect()
}
