//! Turns the errors of stores into Sinter's errors, whose kind says what the user can do.

#[cfg(test)]
pub(super) mod tests;

use std::io;

use url::Url;

use crate::{Error, describe};

pub fn failure(verb: &str, url: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
    use io::ErrorKind as Io;
    use object_store::Error as Store;

    let doing = format!("cannot {verb} {url}");
    let text = summarize_xml(describe(cause));
    let missing = || {
        let is_relative = !url.starts_with('/') && !url.contains(':');
        let hint = " under the current folder, so run Sinter where the table's writer ran";
        Error::not_found(format!("{doing}: it does not exist{}", if is_relative { hint } else { "" }))
    };
    let invalid = |reason: &str| Error::invalid(format!("{doing}: {reason}"));
    let denied = || {
        // Amazon names the missing action, or the policy that forbids it.
        let said = text.split_once("AccessDenied: ").map(|(_, said)| said.replace("; ", ", "));
        let said = said.filter(|said| !said.starts_with("Access Denied")).map(|said| format!(" ({said})"));
        invalid(&format!("access was denied{}", said.unwrap_or_default()))
            .remedy("check the storage credentials and their permissions")
    };
    let is_about_kms = [" kms.", " kms:"].iter().any(|code| text.to_ascii_lowercase().contains(code));
    if is_about_kms && text.contains("status code: 4") && !text.contains("403 Forbidden") {
        return invalid(&text).remedy("check that the KMS key is enabled, or name another in `s3.sse.key`");
    }
    if text.contains("RequestTimeTooSkewed") {
        return invalid("the store refuses the time of this machine; set its clock");
    }
    let is_remote = text.contains("HTTP") || text.contains("Error performing");
    let mut link = Some(cause);
    while let Some(error) = link {
        link = error.source();
        if let Some(own) = error.downcast_ref::<Error>() {
            return own.clone().context(doing);
        }
        if let Some(error) = error.downcast_ref::<io::Error>() {
            match error.kind() {
                Io::NotFound if verb == "read" => return missing(),
                Io::StorageFull | Io::QuotaExceeded | Io::FileTooLarge => {
                    return Error::invalid(format!("{doing}: {error}; free some disk space and run again"));
                }
                Io::PermissionDenied | Io::ReadOnlyFilesystem | Io::NotADirectory if !is_remote => {
                    return Error::invalid(format!("{doing}: {error}; check the path and its permissions"));
                }
                // `source` would skip the error that an `io::Error` wraps.
                _ => link = error.get_ref().map(|inner| inner as _),
            }
        }
        match error.downcast_ref::<Store>() {
            Some(Store::NotFound { .. }) => return missing(),
            Some(Store::PermissionDenied { .. } | Store::Unauthenticated { .. }) => return denied(),
            _ => {}
        }
    }
    // A listing reports every status as a generic error, and a bulk deletion has a code for each file.
    if ["403 Forbidden", "401 Unauthorized", "AccessDenied"].iter().any(|sign| text.contains(sign)) {
        return denied();
    }
    if ["ExpiredToken", "InvalidToken", "TokenRefreshRequired"].iter().any(|code| text.contains(code)) {
        return invalid("the storage credentials have expired or are not valid; renew them");
    }
    if text.contains("redirect without LOCATION") {
        return invalid("its bucket is in another region; check `s3.region` and `s3.endpoint`");
    }
    if ["invalid list response", "non-partial response"].iter().any(|sign| text.contains(sign)) {
        return invalid(
            "the server's answer is not that of an object store; check the endpoint and its port",
        );
    }
    if text.contains("404 Not Found") {
        return Error::not_found(format!(
            "{doing}: its bucket does not exist; check its name and the endpoint"
        ));
    }
    if let Some((_, rest)) = text.split_once("expecting '") {
        let region = rest.split('\'').next().unwrap_or_default();
        return invalid(&format!(
            "its bucket is in the region {region}; set `s3.region` or AWS_REGION to that"
        ));
    }
    Error::unavailable(format!("{doing}: {}", if is_remote { explain_remote(&text) } else { text }))
}

/// Each kind of trouble has its signs in the client's text, what happened, and the remedy.
const NETWORK_TROUBLE: [(&[&str], &str, &str); 7] = [
    (
        &["dns error"],
        "has a name that cannot be resolved",
        "check the endpoint, the region and this machine's DNS",
    ),
    (&["Connection refused"], "refuses connections", "check the endpoint, and that the store is running"),
    (
        &["invalid peer certificate"],
        "has a certificate that this machine does not trust",
        "check the endpoint, or name its authority in SSL_CERT_FILE",
    ),
    (&["corrupt message"], "does not speak TLS", "write its endpoint with http://"),
    (
        &["HTTP request to an HTTPS", "sent to HTTPS port"],
        "speaks only TLS",
        "write its endpoint with https://",
    ),
    (&["timed out"], "does not answer in time", "check the endpoint and the network, and try again"),
    (
        &["error sending request", "decoding response body"],
        "broke off the connection",
        "check the network and any proxy, and try again",
    ),
];

/// Replaces the text of an HTTP client's error with what happened, and what to do.
fn explain_remote(text: &str) -> String {
    let mut urls = text
        .split([' ', '('])
        .filter(|word| word.starts_with("http"))
        .filter_map(|word| Url::parse(word).ok());
    let store = urls
        .next()
        .map_or("the store".to_owned(), |url| format!("the store at {}", url.origin().ascii_serialization()));
    let known = NETWORK_TROUBLE.iter().find(|(signs, ..)| signs.iter().any(|sign| text.contains(sign)));
    match (known, text.split_once("status code: ")) {
        (Some((_, what, remedy)), _) => format!("{store} {what}; {remedy}"),
        (None, Some((_, answer))) => {
            let remedy = match answer.starts_with('5') || answer.starts_with("429") {
                true => "it is overloaded or failing, so try again later",
                false => "check the endpoint and the region",
            };
            // A web page in place of the store's answer would fill the screen.
            let answer = answer.split('<').next().unwrap_or_default().trim_end_matches([':', ' ']);
            format!("{store} answered {answer}; {remedy}")
        }
        (None, None) => format!("{text}; check the endpoint, and try again"),
    }
}

/// Keeps only the code and the message of an error's XML, because the rest may repeat the request's token.
fn summarize_xml(text: String) -> String {
    let Some((start, xml)) = text.split_once("<?xml").or_else(|| text.split_once("<Error>")) else {
        return text;
    };
    let element = |name: &str| Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let summary = Vec::from_iter(["Code", "Message"].into_iter().filter_map(element)).join(": ");
    format!("{start}{}", summary.replace("&#39;", "'").replace("&apos;", "'").replace("&quot;", "\""))
}
