//! The texts that a sequence names by number.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::perfetto::proto::Interned;

/// Names and other texts from a trace are cut to this many bytes.
const MAX_TEXT: usize = 256;

/// Writers count from 1, so a vector holds nearly all ids.
const DENSE: u64 = 256;

/// As much of `bytes` as is UTF-8 and within the limit.
pub(super) fn text(bytes: &[u8]) -> &str {
    let bytes = &bytes[..bytes.len().min(MAX_TEXT)];
    str::from_utf8(bytes).unwrap_or_else(|_| bytes.utf8_chunks().next().map_or("", |it| it.valid()))
}

#[derive(Debug, Clone)]
struct Entries<T> {
    dense: Vec<Option<T>>,
    sparse: FxHashMap<u64, T>,
}

impl<T> Entries<T> {
    /// About how many bytes it takes, with texts of a usual length.
    fn weight(&self) -> usize {
        (self.dense.len() + self.sparse.len()) * (size_of::<T>() + 48)
    }
}

/// What the last table began with. Every track of a trace of our own interns the same names, and
/// they need only one copy.
#[derive(Debug)]
pub(super) struct Precedent<T>(Option<(Vec<Interned>, Rc<Entries<T>>)>);

impl<T> Default for Precedent<T> {
    fn default() -> Self {
        Self(None)
    }
}

/// What one sequence has interned of one kind.
#[derive(Debug)]
pub(super) struct Table<T> {
    entries: Option<Rc<Entries<T>>>,
    /// About how many bytes it takes that are its own.
    pub(super) weight: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: None, weight: 0 }
    }
}

impl<T: Clone> Table<T> {
    pub(super) fn extend(
        &mut self,
        added: &[Interned],
        precedent: &mut Precedent<T>,
        read: impl Fn(&str) -> T,
    ) {
        let is_new = self.entries.is_none();
        match &precedent.0 {
            _ if added.is_empty() => return,
            Some((same, entries)) if is_new && same == added => {
                return self.entries = Some(Rc::clone(entries));
            }
            _ => {}
        }
        let empty = || Rc::new(Entries { dense: Vec::new(), sparse: FxHashMap::default() });
        let shared = self.entries.get_or_insert_with(empty);
        let entries = Rc::make_mut(shared);
        for entry in added {
            let value = read(text(&entry.text));
            if entry.iid < DENSE {
                let index = entry.iid as usize;
                entries.dense.resize(entries.dense.len().max(index + 1), None);
                entries.dense[index] = Some(value);
            } else {
                entries.sparse.insert(entry.iid, value);
            }
        }
        self.weight = entries.weight();
        if is_new {
            precedent.0 = Some((added.to_vec(), Rc::clone(shared)));
        }
    }

    #[inline]
    pub(super) fn get(&self, iid: u64) -> Option<&T> {
        let entries = self.entries.as_ref()?;
        match iid < DENSE {
            true => entries.dense.get(iid as usize)?.as_ref(),
            false => entries.sparse.get(&iid),
        }
    }
}
