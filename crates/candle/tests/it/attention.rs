//! Packed rows, against candle's own variable-length attention, and the limits of candle that the manual states.

use candle_core::{D, DType, Device, Module, Result, Tensor, Var};
use candle_nn::attention::cpu_flash::varlen::flash_attn_varlen_cpu;
use candle_nn::{RmsNorm, ops, rotary_emb};
use tokenfeed::{Config, Extra, Layout, Stream};
use tokenfeed_candle::ToTensors;

const CPU: &Device = &Device::Cpu;

#[test]
fn the_mask_and_the_lengths_give_the_same_attention() -> Result<()> {
    let config = Config::builder().path(vec![1u8, 2, 9, 3, 9, 4, 5, 6, 9]).eos_id(9).layout(Layout::BestFit);
    let config = config.seq_len(5).batch_size(2).max_documents(3);
    let tensors = |extras: &[Extra]| {
        let stream = Stream::open(&config.clone().extras(extras.to_vec()).build()).unwrap();
        stream.cast::<u32>().unwrap().batch(0).unwrap().to_tensors(CPU)
    };
    let batch = tensors(&[Extra::PositionIds, Extra::CuSeqlens])?;
    let lengths = batch.seqlens()?;
    assert!([[3, 2, 4, 1], [4, 1, 3, 2]].contains(&lengths.to_vec1::<u32>()?.try_into().unwrap()));

    let x = Tensor::arange(0f32, 40.0, CPU)?.sin()?.reshape((10, 1, 4))?;
    let expected = flash_attn_varlen_cpu(&x, &x, &x, None, &lengths, &lengths, 4, 4, 1.0, true, None, None)?;
    let x = x.reshape((2, 1, 5, 4))?;
    let found =
        ops::softmax(&(x.matmul(&x.t()?)? + batch.attention_mask(DType::F32)?)?, D::Minus1)?.matmul(&x)?;
    assert!((found.flatten_all()? - expected.flatten_all()?)?.abs()?.max(0)?.to_scalar::<f32>()? < 1e-6);

    let plain = tensors(&[])?;
    assert!(plain.attention_mask(DType::F32).unwrap_err().to_string().contains("position_ids"));
    assert!(plain.seqlens().unwrap_err().to_string().contains("cu_seqlens"));
    Ok(())
}

#[test]
fn candle_s_fused_operations_cut_the_gradient_without_an_error() -> Result<()> {
    let (x, ones) = (Var::ones((1, 1, 2, 4), DType::F32, CPU)?, Tensor::ones(4, DType::F32, CPU)?);
    let has_gradient = |y: Tensor| Ok::<_, candle_core::Error>(y.sum_all()?.backward()?.get(&x).is_some());
    let angles = ones.reshape((2, 2))?;
    assert!(!has_gradient(rotary_emb::rope(&x, &angles, &angles)?)?);
    assert!(!has_gradient(ops::softmax_last_dim(&x)?)?);
    assert!(!has_gradient(RmsNorm::new(ones.clone(), 1e-5).forward(&x)?)?);
    assert!(
        has_gradient(ops::softmax(&x, D::Minus1)?)? && has_gradient(ops::rms_norm_slow(&x, &ones, 1e-5)?)?
    );
    Ok(())
}
