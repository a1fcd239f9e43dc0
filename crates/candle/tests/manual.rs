//! The example of `docs/candle.md`, pasted from the page. It has a test program of its own, because it changes the
//! working directory.

#[path = "../examples/gpt/optimizer.rs"]
mod optimizer;

use std::path::Path;
use std::{env, fs};

use candle_core::{DType, Device, Module, Var};
use tokenfeed::BoxError;
use tokenfeed_snippets::snippet;

/// Runs the page's loop with a new model, up to step `steps`. Returns the weights: the logits after each of 4 tokens.
fn train(path: &Path, steps: u64) -> Result<Vec<Vec<f32>>, BoxError> {
    fs::write(
        "train.toml",
        format!("seq_len = 4\nmax_tokens = {}\n[[source]]\npath = 'tokens.bin'\ndtype = 'u8'", 4 * steps),
    )?;
    let (device, learning_rate) = (Device::Cpu, 0.01);
    let weights = Var::zeros((4, 4), DType::F32, &device)?;
    let model = candle_nn::Embedding::new(weights.as_tensor().clone(), 4);
    let optimizer = optimizer::AdamW::new(&[("table".to_owned(), weights.clone())].into())?;
    snippet!("docs/candle.md", 1 of 1);
    Ok(weights.to_vec2()?)
}

#[test]
fn the_page_s_loop_learns_and_resumes_to_the_same_weights() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    env::set_current_dir(&folder)?;
    fs::write("tokens.bin", [0, 1, 2, 3, 3].repeat(20))?;
    let path = Path::new("run.safetensors");

    let uninterrupted = train(path, 1005)?;
    assert!(uninterrupted[0][1] > uninterrupted[0][2] + 1.0, "{uninterrupted:?}");
    assert_eq!(tokenfeed_candle::load(path, &Device::Cpu)?.1.step(), 1000);

    assert_eq!(train(path, 1005)?, uninterrupted);
    fs::write("tokens.bin", [3, 2, 1, 0, 0].repeat(20))?;
    assert!(train(path, 1005).is_err(), "it resumed on other data");
    Ok(())
}
