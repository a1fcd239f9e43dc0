//! URLs: the bucket or server that they name, kept apart from the secrets that they may hold.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use super::repository::Repository;
use super::spelling::Spelling;
use crate::types::{Error, Result, redact_urls};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Service {
    S3,
    Google,
    Azure,
    /// A dataset on the Hugging Face hub.
    Hub,
    Web,
}

/// A bucket or a web server. It displays without secrets, and has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub service: Service,
    /// The scheme and the bucket or host.
    root: String,
    /// A web address's `user:password`.
    pub login: Option<String>,
    /// A web address's query, which often holds a signature.
    pub query: Option<String>,
    /// How a web address's path was written.
    pub spelling: Spelling,
}

impl Address {
    /// Splits `url` into its address and its path, which starts with a slash.
    pub fn parse(url: &str) -> Result<(Self, String)> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let refuse = |problem: &str| Error::setting("path", format!("the {scheme}:// address {problem}"));
        let service = match &*scheme {
            "s3" | "s3a" => Service::S3,
            "gs" => Service::Google,
            "az" | "abfs" | "abfss" => Service::Azure,
            "hf" => Service::Hub,
            "http" | "https" => Service::Web,
            _ => {
                return Err(refuse(
                    "cannot be read; give a local path, or s3://, gs://, az://, hf:// or https://",
                ));
            }
        };
        let (address, path) = if service == Service::Web {
            Self::web(url).map_err(|cause| refuse(&format!("is not valid: {cause}")))?
        } else if service == Service::Hub {
            let form = "must have the form hf://datasets/OWNER/NAME/PATH, perhaps with @REVISION after NAME";
            let (_, path) = Repository::parse(rest).ok_or_else(|| refuse(form))?;
            let root = format!("{scheme}://{}", &rest[..rest.len() - path.len()]);
            let path = if path.is_empty() { "/" } else { path };
            (Self { service, root, login: None, query: None, spelling: Spelling::default() }, path.into())
        } else {
            // A key is taken as written, as the stores' own tools take it.
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            if bucket.is_empty()
                || !bucket.chars().all(|c| is_plain(c) || c == '@' && service == Service::Azure)
            {
                return Err(refuse(
                    "must begin with a bucket's name; keys and endpoints go in the environment",
                ));
            }
            let is_parameter = |(_, query): (&str, &str)| query.contains('=') && query.contains('&');
            if key.split_once('?').is_some_and(is_parameter) {
                return Err(refuse(
                    "takes no query; put keys in the environment, or give the https:// address",
                ));
            }
            let (root, spelling) = (format!("{scheme}://{bucket}"), Spelling::default());
            (Self { service, root, login: None, query: None, spelling }, format!("/{key}"))
        };
        Ok((address, path))
    }

    fn web(url: &str) -> Result<(Self, String), url::ParseError> {
        let url = Url::parse(url)?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty() || url.password().is_some())
            .then(|| format!("{}:{}", decode(url.username()), decode(url.password().unwrap_or_default())));
        let (root, query) = (url.origin().ascii_serialization(), url.query().map(String::from));
        let (spelling, path) = Spelling::of(&url);
        Ok((Self { service: Service::Web, root, login, query, spelling }, path))
    }

    /// What to check when the service refuses a request.
    pub fn access_hint(&self) -> &'static str {
        match self.service {
            Service::S3 => {
                "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, \
                 or set AWS_SKIP_SIGNATURE=true for a public bucket"
            }
            Service::Google => {
                "check GOOGLE_APPLICATION_CREDENTIALS, or set GOOGLE_SKIP_SIGNATURE=true for a public bucket"
            }
            Service::Azure => {
                "check AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY, \
                 or set AZURE_SKIP_SIGNATURE=true for a public container"
            }
            Service::Hub => {
                "check the name, and for a private or gated dataset set HF_TOKEN to a token that has access"
            }
            Service::Web => "check the address, and that its password or signature is still valid",
        }
    }

    /// What to do when the service says that temporary credentials no longer hold.
    pub fn renewal_hint(&self) -> &'static str {
        match self.service {
            Service::S3 => {
                "the keys have expired or are not valid, so renew AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and \
                 AWS_SESSION_TOKEN, and then start or resume the run"
            }
            Service::Google | Service::Azure | Service::Hub => {
                "the keys have expired or are not valid, so renew them, and then start or resume the run"
            }
            Service::Web => {
                "the keys that signed this address have expired or are not valid, so renew them and sign it again"
            }
        }
    }

    /// The start of the names of the service's environment variables.
    pub fn variable_prefix(&self) -> &'static str {
        match self.service {
            Service::S3 | Service::Web => "AWS",
            Service::Google => "GOOGLE",
            Service::Azure => "AZURE",
            Service::Hub => "HF",
        }
    }

    /// Text from a library or a server, made fit for a message: one short line, with no secret in it.
    pub fn scrub(&self, text: &str) -> String {
        let is_secret = |name: &str| {
            ["AWS_", "GOOGLE_", "AZURE_", "HF_", "SERVICE_ACCOUNT"]
                .iter()
                .any(|start| name.starts_with(start))
                && ["KEY", "SECRET", "TOKEN", "SERVICE_ACCOUNT", "CREDENTIALS", "ENDPOINT", "PROXY"]
                    .iter()
                    .any(|word| name.contains(word))
        };
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| is_secret(name))?;
            Some((format!("${name}"), value.into_string().ok()?))
        });
        let own = [&self.login, &self.query].into_iter().flatten().map(|value| ("...".into(), value.clone()));
        let secrets = variables.chain(own).filter(|(_, value)| value.len() >= 6);
        let text = secrets.fold(text.to_string(), |text, (name, value)| text.replace(&value, &name));
        redact_urls(&text).chars().take_while(|c| !c.is_control()).take(200).collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.fmt(f)
    }
}
