//! The settings that choose AWS credentials.

use crate::Properties;

/// What follows `s3.`, `glue.`, `rest.` or `client.` in their names.
pub const IDENTITY_KEYS: [&str; 7] = [
    "access-key-id",
    "secret-access-key",
    "session-token",
    "profile-name",
    "role-arn",
    "role-session-name",
    "role-external-id",
];

/// The prefixes of the identities that are chosen apart.
const GROUPS: [&[&str]; 3] = [&["s3", "client"], &["glue"], &["rest"]];

/// Without keys or a profile, the variables and the default profile decide. It has no `Debug`,
/// because it holds secrets.
#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct Identity {
    pub(super) key_id: Option<String>,
    pub(super) secret: Option<String>,
    pub(super) token: Option<String>,
    pub(super) profile: Option<String>,
    /// Assumed with the credentials that the rest gives.
    pub(super) role: Option<String>,
    pub(super) session_name: Option<String>,
    pub(super) external_id: Option<String>,
    pub(super) region: Option<String>,
    pub(super) may_ask_instance: bool,
    /// Of the settings, for messages.
    pub(super) prefix: &'static str,
}

fn has_login(properties: &Properties, prefix: &str) -> bool {
    ["access-key-id", "profile-name"].iter().any(|key| properties.contains_key(&format!("{prefix}.{key}")))
}

impl Identity {
    /// Reads the keys that begin with `prefix`, or else with `client`.
    pub fn new(properties: &Properties, prefix: &'static str, may_ask_instance: bool) -> Self {
        let get = |key: &str| properties.get(key).map(|value| value.trim().to_owned());
        let either = |key: &str| get(&format!("{prefix}.{key}")).or_else(|| get(&format!("client.{key}")));
        // The parts of one credential must come from one place.
        let is_own = has_login(properties, prefix);
        let part = |key: &str| if is_own { get(&format!("{prefix}.{key}")) } else { either(key) };
        let role = |key: &str, java: &str| either(key).or_else(|| get(&format!("client.assume-role.{java}")));
        Self {
            key_id: part("access-key-id"),
            secret: part("secret-access-key"),
            token: part("session-token"),
            profile: part("profile-name"),
            role: role("role-arn", "arn"),
            session_name: role("role-session-name", "session-name"),
            external_id: role("role-external-id", "external-id"),
            region: either("region"),
            may_ask_instance,
            prefix,
        }
    }

    /// Whether `properties` choose credentials under `prefix`.
    pub fn is_chosen(properties: &Properties, prefix: &str) -> bool {
        has_login(properties, prefix) || properties.contains_key(&format!("{prefix}.role-arn"))
    }

    /// Adds `own` to `base`. If it has a key or a profile, no part of the one that it replaces is left.
    pub fn overlay(base: &mut Properties, own: &Properties) {
        for group in GROUPS.into_iter().filter(|group| group.iter().any(|prefix| has_login(own, prefix))) {
            // `client` keys serve Glue too, and those for S3 win over them anyway.
            let prefixes = group.iter().filter(|prefix| **prefix != "client" || has_login(own, prefix));
            for prefix in prefixes {
                IDENTITY_KEYS.iter().for_each(|key| _ = base.remove(&format!("{prefix}.{key}")));
            }
        }
        base.extend(own.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn properties(keys: &[&str]) -> Properties {
        keys.iter().map(|key| ((*key).to_owned(), (*key).to_owned())).collect()
    }

    #[test]
    fn parts_of_two_credentials_are_never_mixed() {
        let mut base = properties(&["client.access-key-id", "client.session-token", "s3.session-token"]);
        Identity::overlay(&mut base, &properties(&["s3.access-key-id"]));
        let [s3, glue] = ["s3", "glue"].map(|prefix| Identity::new(&base, prefix, false));
        assert_eq!([s3.key_id.as_deref(), s3.token.as_deref()], [Some("s3.access-key-id"), None]);
        assert_eq!(glue.token.as_deref(), Some("client.session-token"));

        Identity::overlay(&mut base, &properties(&["client.profile-name"]));
        assert_eq!(base, properties(&["client.profile-name"]));
    }
}
