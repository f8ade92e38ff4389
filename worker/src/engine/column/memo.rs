//! Remembers where the values of one list went in another.

use super::Values;
use super::values::consecutive;

/// From this many on, consecutive picks are taken for values that do not repeat.
const TELLING_PICKS: usize = 64;

#[derive(Default)]
pub(crate) struct Memo {
    source: u64,
    /// One more than each value's new place, or zero.
    places: Vec<u32>,
}

impl Memo {
    /// Adds the new place of each pick to `places`, and asks `place` only once for a value.
    pub(crate) fn translate(
        &mut self,
        source: &Values,
        picks: &[u32],
        places: &mut Vec<u32>,
        mut place: impl FnMut(&[u8]) -> u32,
    ) {
        if (self.source, self.places.len()) != (source.id(), source.len()) {
            (self.source, self.places) = (source.id(), vec![0; source.len()]);
        }
        places.extend(picks.iter().map(|pick| {
            let known = &mut self.places[*pick as usize];
            if *known == 0 {
                *known = place(source.get(*pick)) + 1;
            }
            *known - 1
        }));
    }

    /// Copies the picked values to `target`, those that repeat only once, and adds their places there.
    pub(crate) fn copy(
        &mut self,
        source: &Values,
        picks: &[u32],
        target: &mut Values,
        places: &mut Vec<u32>,
    ) {
        if picks.len() < TELLING_PICKS || consecutive(picks).is_none() {
            return self.translate(source, picks, places, |value| target.push(value));
        }
        places.extend(target.len() as u32..(target.len() + picks.len()) as u32);
        target.extend(source, picks);
    }
}
