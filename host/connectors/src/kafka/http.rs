//! HTTP for the services beside a broker: the schema registry, and the endpoint that gives OAuth tokens.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{Certificate, StatusCode};
use tidemill_core::error::At;
use tidemill_core::{Error, Result};
use url::Url;

use super::client::REQUEST_WAIT;

/// Has no `Debug`, since the URL may hold a password.
#[derive(Clone)]
pub struct Service {
    pub url: Url,
    /// The service's name in messages, such as "the schema registry".
    kind: &'static str,
    /// The setting that gives `authorities`.
    ca_setting: &'static str,
    /// Certificate authorities that are trusted as well as the system's.
    authorities: Vec<Certificate>,
    client: Arc<OnceLock<reqwest::Result<Client>>>,
}

impl Service {
    pub fn new(url: Url, kind: &'static str, ca_setting: &'static str, ca_pem: Option<&[u8]>) -> Result<Self, String> {
        let read = |pem| Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
        let authorities = ca_pem.map_or(Some(Vec::new()), read);
        let authorities = authorities.ok_or_else(|| format!("`{ca_setting}` holds no certificate in PEM form"))?;
        Ok(Self { url, kind, ca_setting, authorities, client: Arc::default() })
    }

    pub fn place(&self) -> String {
        format!("{} at {}", self.kind, self.url.origin().ascii_serialization())
    }

    /// Returns any response, except that one that asks for a retry becomes an error.
    pub fn send(&self, request: impl FnOnce(&Client) -> RequestBuilder) -> Result<(StatusCode, Bytes)> {
        let build = || Client::builder().timeout(REQUEST_WAIT).tls_certs_merge(self.authorities.clone()).build();
        let client = self.client.get_or_init(build).as_ref().at(self.place())?;
        let response = request(client).send().map_err(|error| self.failure(error))?;
        let status = response.status();
        if status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT) {
            return Err(Error::unavailable(self.place(), format!("it answers {status}")));
        }
        Ok((status, response.bytes().map_err(|error| self.failure(error))?))
    }

    fn failure(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        let causes: Vec<_> = causes.map(ToString::to_string).collect();
        // The TLS library has one error type for a bad certificate and a broken connection, so check the text.
        if let Some(cause) = causes.iter().find(|cause| cause.contains("certificate")) {
            let way_out =
                format!("check its host name, and give the certificate of its authority as `{}`", self.ca_setting);
            return Error::io(self.place(), format!("its certificate is not trusted ({cause}); {way_out}"));
        }
        Error::unavailable(self.place(), causes.last().expect("there is the error itself"))
    }
}

/// Parses a URL whose password need not be escaped. By the standard rules, a `/`, `?` or `#` in it would end the host.
pub fn parse_url(text: &str) -> Option<Url> {
    let (scheme, rest) = text.split_once("://")?;
    let login = rest.rsplit_once('@').and_then(|(login, address)| Some((login.split_once(':')?, address)));
    let url = match login.filter(|((user, _), _)| !user.contains('/')) {
        None => Url::parse(text).ok()?,
        Some(((user, password), address)) => {
            let mut url = Url::parse(&format!("{scheme}://{address}")).ok()?;
            url.set_username(user).ok()?;
            url.set_password(Some(password)).ok()?;
            url
        }
    };
    matches!(url.scheme(), "http" | "https").then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_of_a_password_changes_the_host() {
        for (password, encoded) in
            [("a/b", "a%2Fb"), ("81/b", "81%2Fb"), ("a@b#c?:", "a%40b%23c%3F%3A"), ("a%2Fb", "a%2Fb")]
        {
            let url = parse_url(&format!("https://user:{password}@registry:8081/api")).unwrap();
            assert_eq!((url.host_str(), url.password(), url.path()), (Some("registry"), Some(encoded), "/api"));
        }
    }
}
