//! An error and its causes, as one line.

use std::error::Error;

/// Prefixes that libraries put in front of a cause. They name internal layers, or repeat a URL that may hold a token.
const WRAPPERS: [&str; 8] = [
    "ApiError",
    "HyperError",
    "ServiceError",
    "client error (",
    "connection error",
    "error sending request",
    "request or response body error",
    "tcp connect error",
];

/// Joins the informative causes of an error, the outermost first.
pub fn describe(error: &dyn Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    let mut next = Some(error);
    while let Some(error) = next {
        next = error.source();
        let mut text = error.to_string();
        if let Some(cause) = next {
            // Many errors repeat their cause in their own message.
            text.truncate(text.find(&cause.to_string()).unwrap_or(text.len()));
            if WRAPPERS.iter().any(|wrapper| text.starts_with(wrapper)) {
                continue;
            }
        }
        // rustls gives an ordinary end of a connection in its own terms, with a link to its manual.
        if text.starts_with("peer closed connection without sending TLS close_notify") {
            "the connection was closed".clone_into(&mut text);
        }
        let text = text.trim_end_matches([':', ' ']);
        if !text.is_empty() {
            parts.push(without_error_number(text));
        }
    }
    parts.join(": ")
}

/// Strips "(os error N)". Only such system messages are known to start with an ordinary word, which can be lowercased.
fn without_error_number(text: &str) -> String {
    let Some((message, _)) = text.split_once(" (os error ") else { return text.to_owned() };
    match message.split_at_checked(1) {
        Some((first, rest)) if !message.contains(':') => first.to_ascii_lowercase() + rest,
        _ => message.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::describe;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Outer(String, #[source] io::Error);

    #[test]
    fn causes_are_kept_once_and_names_keep_their_capitals() {
        let outer = |text: &str, cause| describe(&Outer(text.to_owned(), cause));
        assert_eq!(describe(&io::Error::other("Talos knows no address")), "Talos knows no address");
        assert_eq!(describe(&io::Error::other("EOF while parsing")), "EOF while parsing");
        assert_eq!(outer("dns error", io::Error::from_raw_os_error(13)), "dns error: permission denied");
        assert_eq!(outer("cannot log in: expired", io::Error::other("expired")), "cannot log in: expired");
        assert_eq!(outer("ServiceError: timed out", io::Error::other("timed out")), "timed out");
    }
}
