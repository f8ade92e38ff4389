//! Patterns of tables' names and locations.

use std::str::FromStr;

use sinter_common::storage::Location;
use sinter_common::{Error, Result};
use sinter_formats::OUTPUT_SUFFIX;
use sinter_proto::TableName;

/// Names some tables, as `[tables."PATTERN"]` does.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Pattern {
    /// `rest` is matched against the namespace and the table, with dots between.
    Name { catalog: String, rest: String },
    /// `root` has no `*`, and each level is the name of one folder.
    Path { root: String, levels: Vec<String> },
}

/// Matches a text against a pattern in which `*` stands for any characters.
pub(crate) fn glob(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1)))
        .is_some()
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        sinter_common::table_name::refuse_password(text)?;
        let refuse = |why: &str| Err(Error::usage(format!("the pattern `{text}` {why}")));
        if text.starts_with('/') || text.starts_with("file:") || text.contains("://") {
            let path = text.trim_end_matches('/');
            let fixed = path.find('*').map_or(path.len(), |star| path[..star].rfind('/').unwrap_or(0));
            let (root, levels) = path.split_at(fixed);
            if root.is_empty() || root.ends_with(['/', ':']) {
                return refuse("must begin with a bucket or folder that has no `*`");
            }
            Location::parse(root).map_err(Error::usage)?;
            let levels = levels.split('/').filter(|level| !level.is_empty()).map(str::to_owned).collect();
            return Ok(Self::Path { root: root.to_owned(), levels });
        }
        match text.replace('`', "").split_once('.') {
            Some((catalog, _)) if catalog.contains('*') => refuse("must name its catalog in full"),
            Some((catalog, rest))
                if !catalog.is_empty() && !catalog.contains('/') && rest.contains(['.', '*']) =>
            {
                Ok(Self::Name { catalog: catalog.to_owned(), rest: rest.to_owned() })
            }
            _ => refuse(
                "is not catalog.namespace.table, an absolute path or a URL; write it in quotes, like \"lake.db.*\"",
            ),
        }
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Name { catalog, rest } => write!(f, "{catalog}.{rest}"),
            Self::Path { root, levels } => {
                levels.iter().fold(f.write_str(root), |done, level| done.and(write!(f, "/{level}")))
            }
        }
    }
}

impl Pattern {
    pub(crate) fn matches(&self, name: &TableName) -> bool {
        match self {
            Self::Name { catalog, rest } => {
                name.catalog == *catalog && glob(rest, &format!("{}.{}", name.namespace.join("."), name.name))
            }
            Self::Path { root, levels } => name.location.strip_prefix(root).is_some_and(|below| {
                let mut names = below.split('/');
                names.next() == Some("")
                    && levels.iter().all(|level| names.next().is_some_and(|name| glob(level, name)))
                    && names.next().is_none()
            }),
        }
    }

    /// Whether the pattern matches the table under any spelling of its location. This reads the local disk.
    pub fn matches_location(&self, name: &TableName) -> bool {
        let plain = |text: &str| Some(Location::parse(text).ok()?.resolved().to_string());
        let (Self::Path { root, levels }, false) = (self, name.location.is_empty()) else {
            return self.matches(name);
        };
        let Some((root, location)) = plain(root).zip(plain(&name.location)) else { return false };
        let pattern = Self::Path { root: root.trim_end_matches('/').to_owned(), levels: levels.clone() };
        let locations = [Some(&location[..]), location.strip_suffix(OUTPUT_SUFFIX)].into_iter().flatten();
        let mut names =
            locations.map(|location| TableName { location: location.to_owned(), ..TableName::default() });
        self.matches(name) || names.any(|name| pattern.matches(&name))
    }

    /// Whether this pattern matches every table that `other` does. Only a `*` matches a `*` in `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Name { catalog, rest }, Self::Name { catalog: others, rest: text }) => {
                catalog == others && glob(rest, text)
            }
            (Self::Path { .. }, Self::Path { .. }) => {
                self.matches(&TableName { location: other.to_string(), ..TableName::default() })
            }
            _ => false,
        }
    }

    /// Whether the pattern could match a table in this namespace or under it.
    pub(crate) fn may_reach(&self, namespace: &[String]) -> bool {
        let Self::Name { rest, .. } = self else { return false };
        let start = format!("{}.", namespace.join("."));
        rest.starts_with(&start) || rest.split_once('*').is_some_and(|(fixed, _)| start.starts_with(fixed))
    }

    /// Returns what is listed to find this pattern's tables. All patterns of one catalog share one listing.
    pub(crate) fn listing_scope(&self) -> Self {
        match self {
            Self::Name { catalog, .. } => Self::Name { catalog: catalog.clone(), rest: "*".to_owned() },
            path => path.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_spans_dots_in_names_and_stays_within_a_folder_in_paths() {
        let table = TableName {
            catalog: "lake".into(),
            namespace: vec!["a".into(), "b".into()],
            name: "t".into(),
            ..TableName::default()
        };
        let folder = TableName { location: "s3://b/x/y1/t".into(), ..TableName::default() };
        let matches =
            |text: &str| [&table, &folder].map(|name| text.parse::<Pattern>().unwrap().matches(name));
        for text in ["lake.*", "lake.a.*", "lake.*.t", "lake.a.b.t", "lake.*a*b*t*"] {
            assert_eq!(matches(text), [true, false], "{text}");
            assert!(text.parse::<Pattern>().unwrap().may_reach(&table.namespace[..1]), "{text}");
        }
        for text in ["s3://b/x/y*/t/", "s3://b/*/*/*", "s3://b/x/y1/t"] {
            assert_eq!(matches(text), [false, true], "{text}");
        }
        for text in ["pond.*", "lake.b.*", "lake.a.b.t*t", "s3://b/x/*", "s3://b/x/y", "s3://b/x/y1/t/*"] {
            assert_eq!(matches(text), [false; 2], "{text}");
        }
        for text in ["lake", "lake.t", "*.db.t", "/*", "s3://*/t", "data/*.d"] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_place_is_matched_in_every_spelling() {
        let pattern: Pattern = "s3://b/t*".parse().unwrap();
        let matches = |location: &str| {
            pattern.matches_location(&TableName { location: location.into(), ..TableName::default() })
        };
        assert_eq!(
            ["s3://b/t/", "s3a://b/t", "s3://b/t_sinter", "s3://b/u", "s3://c/t"].map(matches),
            [true, true, true, false, false]
        );
    }
}
