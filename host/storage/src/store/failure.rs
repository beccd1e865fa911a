//! Classifies an object store's failures as transient, or as needing a fix by the user.

use std::error::Error as _;

use object_store::Error as Failure;
use tidemill_core::error::{Error, Rejection, excerpt};

const CHECK_ACCESS: &str =
    "check the bucket's name, and the store's keys, session token and region in the environment; nothing is lost";
const RENEW_TOKEN: &str = "the session token has expired. Run again with new keys and a new AWS_SESSION_TOKEN, or \
                           with none, so that the machine's role is used and renewed; nothing is lost";
const CAUSE_BYTES_MAX: usize = 400;

/// `store` names the whole store, and `place` the object that was asked for.
pub(super) fn classify(failure: Failure, is_remote: bool, store: &str, place: &str) -> Error {
    if let Failure::InvalidPath { source } = failure {
        return Error::io(place, format!("{source}; rename or delete the object that has this key"));
    }
    if !is_remote {
        return Error::io(place, failure);
    }
    let denied = |cause: String| {
        let cause = excerpt(cause.as_bytes(), CAUSE_BYTES_MAX);
        Error::io(place, format!("{cause}; {CHECK_ACCESS}"))
    };
    let mut causes = std::iter::successors(failure.source(), |&cause| cause.source());
    match (causes.find_map(|cause| cause.downcast_ref::<Rejection>()), &failure) {
        (Some(Rejection::Expired(_)), _) => Error::io(place, RENEW_TOKEN),
        (Some(rejection @ Rejection::Denied(_)), _) => denied(rejection.to_string()),
        (Some(rejection @ Rejection::Transient(_)), _) => Error::unavailable(store, rejection),
        (None, Failure::NotFound { .. } | Failure::PermissionDenied { .. } | Failure::Unauthenticated { .. }) => {
            denied(failure.to_string())
        }
        // A request that the client library retried can conflict with its own first attempt.
        (None, Failure::AlreadyExists { .. }) => Error::unavailable(store, failure),
        (None, Failure::Generic { source, .. }) => Error::unavailable(store, with_root_cause(&**source)),
        (None, _) => Error::io(place, failure),
    }
}

/// Appends the root cause, such as "connection refused", which the HTTP client's own message omits.
fn with_root_cause(error: &dyn std::error::Error) -> String {
    let message = error.to_string();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string);
    match root {
        Some(root) if !message.contains(&root) => format!("{message}: {root}"),
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_waited_for(source: Box<dyn std::error::Error + Send + Sync>) -> bool {
        let failure = Failure::Generic { store: "S3", source };
        matches!(classify(failure, true, "s3://b", "s3://b/key"), Error::Unavailable { .. })
    }

    #[test]
    fn the_type_of_a_failure_decides_whether_it_is_waited_for_and_its_words_do_not() {
        assert!(is_waited_for("GET /status code: 403/ExpiredToken timed out".into()));
        assert!(is_waited_for(Rejection::Transient("status code: 400".into()).into()));
        assert!(!is_waited_for(Rejection::Denied("no right to NoSuchUpload/RequestTimeout".into()).into()));
        assert!(!is_waited_for(Rejection::Expired(String::new()).into()));
    }
}
