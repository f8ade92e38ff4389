//! Finds the sound files that hold what the metadata states for another file, as after a swap or a wrong copy.

use std::collections::{HashMap, HashSet};

use sinter_common::Result;
use sinter_proto::{Damage, FileFormat, Finding, Output};

use crate::api::{Comparison, Inventory, StatedFile};

/// What the metadata states for a damaged file.
#[derive(Default)]
pub(super) struct Stated {
    pub(super) size: u64,
    pub(super) rows: Option<u64>,
    pub(super) format: FileFormat,
    /// This is empty unless the file is sound.
    pub(super) comparison: Comparison,
}

/// Returns what a worker has measured, if it could decode the whole file.
pub(super) fn sound_content(finding: &Finding) -> Option<&Output> {
    finding.measured.as_deref().filter(|_| finding.damage() != Damage::Unreadable)
}

#[derive(Default)]
struct Found {
    stated: HashMap<String, Stated>,
    /// For each sound file, the other files whose metadata fits it.
    fitting: HashMap<String, HashSet<String>>,
}

/// Marks such files as replaced, and returns what is stated for each damaged file.
pub(super) async fn identify(
    inventory: &dyn Inventory,
    findings: &mut [Finding],
) -> Result<HashMap<String, Stated>> {
    let of_content = || findings.iter().filter(|own| own.damage() != Damage::ListedTwice);
    let damaged: HashMap<_, _> =
        of_content().map(|own| (own.path.clone(), sound_content(own).cloned())).collect();
    let mut by_shape = HashMap::<_, Vec<_>>::new();
    for own in of_content() {
        let Some(content) = sound_content(own) else { continue };
        let fits_itself = own.damage() == Damage::WrongSize;
        by_shape.entry((content.size, own.holds_deletes)).or_default().push((content.clone(), fits_itself));
    }
    let visit = move |found: &mut Found, file: &StatedFile<'_>| {
        let own = damaged.get(file.path);
        if let Some(content) = own {
            let comparison = content.as_ref().map(|content| file.compare(content)).unwrap_or_default();
            let stated = Stated { size: file.size, rows: file.rows, format: file.format, comparison };
            found.stated.insert(file.path.to_owned(), stated);
        }
        for (content, fits_itself) in
            by_shape.get(&(file.size, file.class.holds_deletes())).into_iter().flatten()
        {
            if content.path == file.path || file.rows.is_some_and(|rows| rows != content.rows) {
                continue;
            }
            let comparison = file.compare(content);
            // A file that is sound itself may have the same size and row count by chance.
            if comparison.contradiction.is_none() && (own.is_some() || (comparison.is_tight && !fits_itself))
            {
                found.fitting.entry(content.path.clone()).or_default().insert(file.path.to_owned());
            }
        }
        Ok(())
    };
    let Found { stated, fitting } = inventory.fold(None, Found::default(), visit).await?;
    for own in findings.iter_mut().filter(|own| own.damage() != Damage::ListedTwice) {
        let Some(others) = fitting.get(&own.path) else { continue };
        let Some(other) = others.iter().min() else { continue };
        own.set_damage(Damage::Replaced);
        own.detail = format!("it holds what the metadata states for {other}");
        own.fits = (others.len() == 1).then(|| other.clone());
    }
    Ok(stated)
}
