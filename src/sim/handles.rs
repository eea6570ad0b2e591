//! Handles that are checked, so that a dead one is an error and never another object.

use std::sync::atomic::{AtomicU8, Ordering};

use super::Outcome;
use crate::cuda::Status;

/// A handle as the caller sees it: a generation, a slot, and the tag of its table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Key(pub u64);

impl Key {
    pub const NULL: Self = Self(0);

    fn slot(self) -> usize {
        (self.0 as u32 >> 8) as usize
    }
}

const SLOTS: usize = 1 << 24;
const GENERATION: u64 = 1 << 32;

/// A table of one kind of object. A slot is reused at once, under a new generation.
pub struct Slab<T> {
    slots: Vec<(Key, Option<T>)>,
    vacant: Vec<u32>,
    tag: u8,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        // Steps of eight keep a handle aligned, like the pointer that it stands for.
        static TAGS: AtomicU8 = AtomicU8::new(0);
        Self { slots: Vec::new(), vacant: Vec::new(), tag: TAGS.fetch_add(8, Ordering::Relaxed) }
    }
}

impl<T> Slab<T> {
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn insert(&mut self, value: T) -> Outcome<Key> {
        if let Some(slot) = self.vacant.pop() {
            let (key, place) = &mut self.slots[slot as usize];
            key.0 = key.0.checked_add(GENERATION).unwrap_or(GENERATION | key.0 as u32 as u64);
            *place = Some(value);
            return Ok(*key);
        }
        if self.slots.len() == SLOTS {
            return Err(Status::OUT_OF_MEMORY);
        }
        let key = Key(GENERATION | (self.slots.len() as u64) << 8 | u64::from(self.tag));
        self.slots.push((key, Some(value)));
        Ok(key)
    }

    pub fn has(&self, key: Key) -> bool {
        self.get(key).is_ok()
    }

    pub fn get(&self, key: Key) -> Outcome<&T> {
        match self.slots.get(key.slot()) {
            Some((current, Some(value))) if *current == key => Ok(value),
            _ => Err(Status::INVALID_HANDLE),
        }
    }

    pub fn get_mut(&mut self, key: Key) -> Outcome<&mut T> {
        match self.slots.get_mut(key.slot()) {
            Some((current, Some(value))) if *current == key => Ok(value),
            _ => Err(Status::INVALID_HANDLE),
        }
    }

    pub fn remove(&mut self, key: Key) -> Outcome<T> {
        let slot = self.slots.get_mut(key.slot()).filter(|(current, _)| *current == key);
        let value = slot.and_then(|(_, place)| place.take()).ok_or(Status::INVALID_HANDLE)?;
        self.vacant.push(key.slot() as u32);
        Ok(value)
    }

    /// The handles of the objects that are `wanted`.
    pub fn keys_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Key> {
        let live = self.slots.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?)));
        live.take(self.len()).filter(|(_, value)| wanted(value)).map(|(key, _)| key).collect()
    }

    pub fn remove_where(&mut self, doomed: impl Fn(&T) -> bool) {
        for key in self.keys_where(doomed) {
            let _ = self.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_or_foreign_handle_never_finds_an_object() {
        let (mut ours, mut theirs) = (Slab::default(), Slab::default());
        theirs.tag = ours.tag ^ 8;
        let (dead, foreign) = (ours.insert('a').unwrap(), theirs.insert('b').unwrap());
        assert!(!ours.has(foreign));
        assert_eq!(ours.remove(dead), Ok('a'));
        let live = ours.insert('c').unwrap();
        assert_eq!((live.slot(), ours.get(live)), (dead.slot(), Ok(&'c')));
        assert_eq!(ours.remove(dead), Err(Status::INVALID_HANDLE));
        assert!(!ours.has(Key::NULL));
    }
}
