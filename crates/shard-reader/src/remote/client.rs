//! Clients for each service, set up from the environment, and the ways in which they fail.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::http::HttpBuilder;
use object_store::list::PaginatedListStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use super::address::{Address, Service};
use super::hub::{self, Hub, HubListings};
use super::repository::Repository;
use super::response::{self, Connector};
use super::warnings::RemoteWarnings;
use super::{credentials, lock};
use crate::os::HubEnvironment;
use crate::types::{Error, Result};

const RETRY_VARIABLE: &str = "TOKENFEED_RETRY_SECONDS";
/// The stores of the clouds have variables of their own for this, such as `AWS_TIMEOUT`.
const WEB_TIMEOUT_VARIABLE: &str = "TOKENFEED_HTTP_TIMEOUT_SECONDS";
const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(120);
/// The hub counts requests in windows of five minutes, and other ranks may use up the next one too.
const HUB_RETRY_TIMEOUT: Duration = Duration::from_secs(660);
/// The same as `object_store` has.
const DEFAULT_WEB_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a request failed for good. It holds no secret.
#[derive(Clone)]
pub(super) enum Failure {
    Missing,
    /// The object is no longer the one that was opened, and how: "deleted", for example.
    Changed(&'static str),
    /// The server will not say what lies there.
    Refused(String),
    Other(String),
}

impl Failure {
    /// The error that a user sees for the object at `path`.
    pub fn at(self, path: impl Display) -> Error {
        let path = path.to_string();
        match self {
            Self::Missing => Error::Missing { path },
            Self::Changed(change) => Error::Changed { path, change },
            Self::Refused(problem) | Self::Other(problem) => Error::Remote { path, problem },
        }
    }
}

pub(super) struct Client {
    pub address: Address,
    pub objects: Arc<dyn ObjectStore>,
    /// `None` for a web server, which cannot be listed.
    pub listings: Option<Arc<dyn PaginatedListStore>>,
    /// How long a request may go on failing.
    pub retry_timeout: Duration,
    pub warnings: Arc<RemoteWarnings>,
}

/// One client for each address, so that sources share connections and credentials.
pub(super) struct Clients {
    by_address: Mutex<HashMap<Address, Arc<Client>>>,
    /// Signed URLs each have an address of their own, but need no connections of their own.
    web: Mutex<Option<HttpClient>>,
    warnings: Arc<RemoteWarnings>,
}

impl Clients {
    pub fn new(warnings: Arc<RemoteWarnings>) -> Self {
        Self { by_address: Mutex::default(), web: Mutex::default(), warnings }
    }

    pub fn get(&self, address: &Address) -> Result<Arc<Client>, Failure> {
        let mut clients = lock(&self.by_address);
        if let Some(client) = clients.get(address) {
            return Ok(client.clone());
        }
        let usual = if address.service == Service::Hub { HUB_RETRY_TIMEOUT } else { DEFAULT_RETRY_TIMEOUT };
        let retry_timeout = seconds_in(RETRY_VARIABLE)?.unwrap_or(usual);
        let web_timeout = seconds_in(WEB_TIMEOUT_VARIABLE)?.unwrap_or(DEFAULT_WEB_TIMEOUT);
        if address.service == Service::S3 {
            credentials::check_amazon(address, &self.warnings)?;
        }
        let (objects, listings) = self.build(address, web_timeout).map_err(|cause| {
            let cause = cause.to_string();
            let hint = credentials::google_hint(&cause).unwrap_or(address.access_hint());
            Failure::Other(format!("cannot set up a client: {}; {hint}", address.scrub(&cause)))
        })?;
        let warnings = self.warnings.clone();
        let client =
            Arc::new(Client { address: address.clone(), objects, listings, retry_timeout, warnings });
        clients.insert(address.clone(), client.clone());
        Ok(client)
    }

    fn build(&self, address: &Address, web_timeout: Duration) -> object_store::Result<Stores> {
        // Retries are ours: they go on from the last byte received, and their messages hold no secret.
        let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let (url, plain) = (address.to_string(), Connector::default());
        Ok(match address.service {
            Service::S3 => bucket(
                AmazonS3Builder::from_env()
                    .with_url(url)
                    .with_retry(once)
                    .with_http_connector(plain)
                    .build()?,
            ),
            Service::Google => {
                let builder = credentials::google_builder();
                bucket(builder.with_url(url).with_retry(once).with_http_connector(plain).build()?)
            }
            Service::Azure => {
                let builder = MicrosoftAzureBuilder::from_env();
                bucket(builder.with_url(url).with_retry(once).with_http_connector(plain).build()?)
            }
            Service::Hub => {
                let hub = connect_to_hub(&url, web_timeout).map_err(|problem| {
                    object_store::Error::Generic { store: "hub", source: problem.into() }
                })?;
                let connector = Connector { shared: Some(HttpClient::new(hub.clone())), ..plain };
                let listings = HubListings { hub, client: connector.connect(&ClientOptions::new())? };
                let builder = HttpBuilder::new().with_url(hub::STAND_IN_URL).with_retry(once);
                (Arc::new(builder.with_http_connector(connector).build()?), Some(Arc::new(listings)))
            }
            Service::Web => {
                let url = address.query.iter().fold(url, |url, query| format!("{url}/?{query}"));
                let connector =
                    self.web_connector(address, ClientOptions::new().with_timeout(web_timeout))?;
                let builder =
                    HttpBuilder::new().with_url(url).with_retry(once).with_http_connector(connector);
                (Arc::new(builder.build()?), None)
            }
        })
    }

    fn web_connector(&self, address: &Address, options: ClientOptions) -> object_store::Result<Connector> {
        let authorization = address.login.as_ref().and_then(|login| {
            let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login))).ok()?;
            value.set_sensitive(true);
            Some(value)
        });
        let spelling = address.spelling.clone();
        if address.to_string().starts_with("http:") {
            let shared = Some(response::connect(&options.with_allow_http(true))?);
            return Ok(Connector { shared, authorization, spelling });
        }
        let mut shared = lock(&self.web);
        if shared.is_none() {
            *shared = Some(response::connect(&options)?);
        }
        Ok(Connector { shared: shared.clone(), authorization, spelling })
    }
}

fn connect_to_hub(url: &str, timeout: Duration) -> Result<Hub, String> {
    let HubEnvironment { endpoint, token, offline_by, .. } = HubEnvironment::read();
    if let Some(variable) = offline_by {
        return Err(format!("{variable} forbids requests to the hub, so unset it"));
    }
    let (repository, _) = Repository::parse(url.trim_start_matches("hf://")).ok_or("it names no dataset")?;
    response::install_ciphers();
    Hub::new(repository, &endpoint, token.as_deref(), timeout)
}

type Stores = (Arc<dyn ObjectStore>, Option<Arc<dyn PaginatedListStore>>);

fn bucket(store: impl ObjectStore + PaginatedListStore) -> Stores {
    let store = Arc::new(store);
    (store.clone(), Some(store))
}

/// The time in the environment variable `name`, if it is set.
fn seconds_in(name: &str) -> Result<Option<Duration>, Failure> {
    let Some(text) = std::env::var_os(name) else { return Ok(None) };
    let seconds = text.to_str().and_then(|text| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
    seconds.map(Some).ok_or_else(|| Failure::Other(format!("{name} is {text:?}; give a number of seconds")))
}
