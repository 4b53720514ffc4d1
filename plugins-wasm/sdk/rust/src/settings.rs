use crate::Json;

impl Json {
    /// Like [`Json::entries`], but refuses a key that is not one of `keys`, and suggests the nearest.
    pub fn settings(&self, keys: &[&str]) -> Result<impl Iterator<Item = (&str, &Json)>, String> {
        let Some((unknown, _)) = self.entries()?.find(|(key, _)| !keys.contains(key)) else {
            return self.entries();
        };
        let shown: String = unknown.chars().take(60).collect();
        Err(match nearest(&shown, keys) {
            Some(key) => format!("unknown field {shown:?}; did you mean {key:?}?"),
            None => format!("unknown field {shown:?}; the fields are {}", keys.join(", ")),
        })
    }
}

fn nearest<'a>(word: &str, keys: &[&'a str]) -> Option<&'a str> {
    let (word, most_edits) = (word.to_ascii_lowercase(), (word.len() / 3).min(2));
    (0..=most_edits).find_map(|edits| {
        keys.iter().copied().find(|key| within(word.as_bytes(), key.to_ascii_lowercase().as_bytes(), edits))
    })
}

/// Whether so many insertions, deletions, changes and swaps of neighbours turn one word into the other.
fn within(a: &[u8], b: &[u8], edits: usize) -> bool {
    let shared = a.iter().zip(b).take_while(|(x, y)| x == y).count();
    let (a, b) = (&a[shared..], &b[shared..]);
    if a.is_empty() || b.is_empty() || edits == 0 {
        return a.len() + b.len() <= edits;
    }
    let skip = |i: usize, j: usize| within(&a[i..], &b[j..], edits - 1);
    let swapped = a.get(1) == b.first() && b.get(1) == a.first();
    skip(1, 0) || skip(0, 1) || skip(1, 1) || swapped && skip(2, 2)
}
