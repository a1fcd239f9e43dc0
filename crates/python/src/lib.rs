//! The extension module `tokenfeed._native`.
//!
//! It holds what has to be native: the step from one batch to the next, arrays over a batch's own memory,
//! waiting without the GIL, and surviving a `fork`. The package in `python/tokenfeed` gives it its public
//! shape, and `_native.pyi` there states its types.

/// Evaluates `$body` with `$value` bound to whichever of the three a [`Typed`] holds.
macro_rules! each {
    ($typed:expr, $value:ident => $body:expr) => {
        match $typed {
            $crate::Typed::I64($value) => $body,
            $crate::Typed::I32($value) => $body,
            $crate::Typed::U32($value) => $body,
        }
    };
}

/// As `each!`, with the result put in the same variant.
macro_rules! map {
    ($typed:expr, $value:ident => $body:expr) => {
        match $typed {
            $crate::Typed::I64($value) => $crate::Typed::I64($body),
            $crate::Typed::I32($value) => $crate::Typed::I32($body),
            $crate::Typed::U32($value) => $crate::Typed::U32($body),
        }
    };
}

mod batch;
#[cfg(feature = "full")]
mod build;
mod config;
mod error;
mod loader;
mod memory;
mod process;
mod state;
mod stream;

use pyo3::prelude::*;

/// A stream, loader or batch whose element type is chosen at run time.
#[derive(Clone)]
enum Typed<A, B, C> {
    I64(A),
    I32(B),
    U32(C),
}

/// Runs the `tokenfeed` command and gives its exit status. `program` starts that command again.
#[cfg(feature = "full")]
#[pyfunction]
fn run_command(py: Python<'_>, program: Vec<std::ffi::OsString>, args: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| tokenfeed_cli::run(&program, args))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    process::watch_forks()?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<batch::Batch>()?;
    module.add_class::<config::Config>()?;
    module.add_class::<loader::Cursor>()?;
    module.add_class::<stream::Stream>()?;
    module.add_function(wrap_pyfunction!(state::load_state, module)?)?;
    module.add_function(wrap_pyfunction!(state::save_state, module)?)?;
    #[cfg(feature = "full")]
    {
        module.add_function(wrap_pyfunction!(build::build, module)?)?;
        module.add_function(wrap_pyfunction!(run_command, module)?)?;
    }
    Ok(())
}
