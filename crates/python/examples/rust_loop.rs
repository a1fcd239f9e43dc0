//! The Rust side of `benches/python_loader.py`: `rust_loop CONFIG STEPS` prints tokens per second.

use std::hint::black_box;
use std::time::Instant;

use tokenfeed::{Config, Loader};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [config, steps] = &args[..] else { return Err("usage: rust_loop CONFIG STEPS".into()) };
    let steps: usize = steps.parse()?;

    let config = Config::load(config)?;
    let mut loader = Loader::open(&config)?;
    let mut run = |steps| -> tokenfeed::Result<f64> {
        let (started, mut tokens) = (Instant::now(), 0);
        for batch in loader.by_ref().take(steps) {
            let batch = batch?;
            tokens += black_box((batch.ids(), batch.targets())).0.len();
        }
        Ok(tokens as f64 / started.elapsed().as_secs_f64())
    };
    run(steps / 4)?;
    println!("{}", run(steps)?);
    Ok(())
}
