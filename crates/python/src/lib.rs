//! The extension module `tokenfeed._native`.
//!
//! It holds only what has to be native: taking the next batch, arrays over a batch's own memory, waiting
//! without the GIL, and surviving a `fork`. The Python package in `python/tokenfeed` builds the public API
//! on top of it, and `_native.pyi` there states its types.

mod batch;
#[cfg(feature = "full")]
mod build;
mod config;
mod error;
mod loader;
mod memory;
mod messages;
mod process;
mod state;
mod stream;
mod texts;

use pyo3::prelude::*;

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
    module.add("EXTRAS", tokenfeed::Extra::NAMES)?;
    module.add_class::<batch::Batch>()?;
    module.add_class::<config::Config>()?;
    module.add_class::<loader::Cursor>()?;
    module.add_class::<stream::Stream>()?;
    module.add_function(wrap_pyfunction!(state::inspect_state, module)?)?;
    module.add_function(wrap_pyfunction!(state::is_checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(state::load_state, module)?)?;
    module.add_function(wrap_pyfunction!(state::save_state, module)?)?;
    #[cfg(feature = "full")]
    {
        build::add_functions(module)?;
        module.add_function(wrap_pyfunction!(run_command, module)?)?;
    }
    Ok(())
}
