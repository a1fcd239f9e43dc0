//! Says which Python exception each error becomes.
//!
//! The classes are defined in `_errors.py`, because most have two base classes, which pyo3 cannot declare.

use pyo3::{PyErr, import_exception};
use tokenfeed::report::CheckpointError as Stored;
use tokenfeed::{Error as Core, data};

import_exception!(tokenfeed._errors, Error);
import_exception!(tokenfeed._errors, CheckpointError);
import_exception!(tokenfeed._errors, DataError);
import_exception!(tokenfeed._errors, NotFoundError);
import_exception!(tokenfeed._errors, OutOfRangeError);
import_exception!(tokenfeed._errors, SettingError);
import_exception!(tokenfeed._errors, UsageError);

/// An exception that has not been raised yet. It can be made without the GIL, and raised more than once.
#[derive(Clone)]
pub struct Failure {
    class: fn(String) -> PyErr,
    message: String,
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self { class: UsageError::new_err, message: message.into() }
    }

    pub fn setting(message: impl Into<String>) -> Self {
        Self { class: SettingError::new_err, message: message.into() }
    }

    pub fn data(message: impl Into<String>) -> Self {
        Self { class: DataError::new_err, message: message.into() }
    }

    pub fn checkpoint(message: impl Into<String>) -> Self {
        Self { class: CheckpointError::new_err, message: message.into() }
    }
}

impl From<Core> for Failure {
    fn from(error: Core) -> Self {
        let class: fn(String) -> PyErr = match &error {
            Core::Data(data::Error::Missing { .. }) => NotFoundError::new_err,
            Core::Data(
                data::Error::Setting { .. }
                | data::Error::DtypeNeeded { .. }
                | data::Error::DtypeContradicted { .. }
                | data::Error::Disagrees { .. },
            )
            | Core::Config { .. }
            | Core::Setting { .. } => SettingError::new_err,
            Core::Data(_) => DataError::new_err,
            Core::Checkpoint(Stored::Read { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => {
                NotFoundError::new_err
            }
            Core::Checkpoint(_) | Core::Resume { .. } => CheckpointError::new_err,
            Core::OutOfRange { .. } => OutOfRangeError::new_err,
            _ => Error::new_err,
        };
        Self { class, message: error.to_string() }
    }
}

impl From<data::Error> for Failure {
    fn from(error: data::Error) -> Self {
        Core::from(error).into()
    }
}

impl From<Stored> for Failure {
    fn from(error: Stored) -> Self {
        Core::from(error).into()
    }
}

#[cfg(feature = "full")]
impl From<tokenfeed::build::Error> for Failure {
    fn from(error: tokenfeed::build::Error) -> Self {
        use tokenfeed::build::Error as Build;
        let message = error.message(crate::build::KEYWORDS);
        match error {
            Build::Read(cause) => cause.into(),
            Build::Option { .. }
            | Build::Tokenizer { .. }
            | Build::Exists { .. }
            | Build::CannotAppend { .. } => Self::setting(message),
            _ => Self { class: DataError::new_err, message },
        }
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        (failure.class)(tokenfeed::redact_urls(&failure.message))
    }
}
