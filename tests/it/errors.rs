//! Errors keep their causes, and read well when `main` returns them.

use std::error::Error;
use std::io;

use tokenfeed::{Checkpoint, Config, Loader};

use crate::support::small;

fn io_cause(error: &dyn Error) -> Option<io::ErrorKind> {
    Some(error.source()?.downcast_ref::<io::Error>()?.kind())
}

#[test]
fn the_cause_is_both_the_source_and_part_of_the_message() {
    let config = small().path((0..100u16).collect::<Vec<_>>()).build();
    let loader = Loader::open(&config).unwrap();
    let saved = loader.checkpoint();
    let mut loader =
        loader.with_transform(|_| Err(io::Error::new(io::ErrorKind::TimedOut, "too slow").into())).unwrap();
    let missing = tempfile::tempdir().unwrap().path().join("loader.ckpt");

    let errors: [(tokenfeed::Error, _); 3] = [
        (loader.next().unwrap().unwrap_err(), io::ErrorKind::TimedOut),
        (Checkpoint::load(&missing).unwrap_err().into(), io::ErrorKind::NotFound),
        (saved.save(&missing).unwrap_err().into(), io::ErrorKind::NotFound),
    ];
    for (error, kind) in errors {
        assert_eq!(io_cause(&error), Some(kind), "{error}");
        assert!(error.to_string().contains(&error.source().unwrap().to_string()), "{error}");
    }
}

#[test]
fn debug_shows_the_message() {
    let error = Loader::open(&Config::default()).unwrap_err();
    assert_eq!(format!("{error:?}"), "source: there is none; add a [[source]] with a path");
    let error = Checkpoint::from_bytes(b"weights").unwrap_err();
    assert_eq!(format!("{error:?}"), error.to_string());
}
