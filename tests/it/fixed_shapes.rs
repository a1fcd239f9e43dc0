//! `max_documents` and `document_alignment`, on rows worked out by hand. The model covers them in every other way.

use tokenfeed::{Config, Extra, Layout, Order, Stream};

use crate::support::{refused, rows, small, with};

/// The token 9 ends a document.
fn documents(tokens: &[i32]) -> Config {
    let config =
        small().path(tokens.to_vec()).eos_id(9).layout(Layout::BestFit).order(Order::Sequential).seq_len(8);
    config.extras([Extra::PositionIds, Extra::SegmentIds, Extra::CuSeqlens]).build()
}

const TOKENS: [i32; 11] = [1, 2, 9, 3, 9, 4, 5, 6, 7, 9, 8];

#[test]
fn an_alignment_s_padding_is_the_end_of_its_document() {
    // The documents have 3, 2, 5 and 1 tokens, and so take 4, 2, 6 and 2 slots.
    let batch = Stream::open(&with(&documents(&TOKENS), "document_alignment=2")).unwrap().batch(0).unwrap();
    let [first, second] = &rows(&batch)[..] else { panic!() };
    assert_eq!(
        (&first.ids[..], &second.ids[..]),
        (&[1, 2, 9, 0, 8, 0, 0, 0][..], &[3, 9, 4, 5, 6, 7, 9, 0][..])
    );
    assert_eq!(first.targets, [2, 9, -100, -100, -100, -100, -100, -100]);
    assert_eq!(first.position_ids, [0, 1, 2, 3, 0, 1, 0, 1]);
    assert_eq!(first.segment_ids, [1, 1, 1, 1, 2, 2, 0, 0]);
    assert_eq!((batch.cu_seqlens().unwrap(), batch.max_seqlen()), (&[0, 4, 6, 8, 10, 16][..], Some(6)));
}

#[test]
fn max_documents_closes_a_row_and_fixes_the_length_of_cu_seqlens() {
    let stream = Stream::open(&with(&documents(&TOKENS), "max_documents=2")).unwrap();
    assert_eq!(stream.batch(0).unwrap().cu_seqlens().unwrap(), [0, 3, 8, 10, 11, 16, 16]);
    let joined = with(&documents(&TOKENS), "max_documents=1 sample_len=8 seq_len=16 batch_size=1");
    assert_eq!(Stream::open(&joined).unwrap().batch(0).unwrap().cu_seqlens().unwrap(), [0, 3, 8, 10, 16]);

    let cut = with(&documents(&[1, -100, 2, -100, 3, 9]), "max_documents=1 batch_size=1");
    refused(Stream::open(&cut).unwrap().batch(0), &["max_documents", "room for 2", "step 0 into 6"]);
}

#[test]
fn they_are_refused_where_they_cannot_hold_and_never_change_at_a_resume() {
    let config = documents(&TOKENS);
    for (keys, words) in [
        ("max_documents=0", ["max_documents", "1 or more"]),
        ("document_alignment=0", ["document_alignment", "1 or more"]),
        ("document_alignment=3", ["document_alignment", "sample_len of 8"]),
        ("document_alignment=1 layout=packed", ["document_alignment", "best-fit"]),
        ("max_documents=2 layout=rows row_len=11", ["max_documents", "layout is rows"]),
    ] {
        refused(Stream::open(&with(&config, keys)), &words);
    }
    let plain = Stream::open(&config).unwrap();
    let same = Stream::resume(&with(&config, "document_alignment=1"), &plain.checkpoint(1).unwrap()).unwrap();
    assert_eq!(same.stream_id(), plain.stream_id());
    for key in ["max_documents", "document_alignment"] {
        let set = with(&config, &format!("{key}=4"));
        let saved = Stream::open(&set).unwrap().checkpoint(1).unwrap();
        assert_ne!(Stream::resume(&set, &saved).unwrap().stream_id(), plain.stream_id());
        refused(Stream::resume_with_change(&config, &saved), &[key]);
        refused(Stream::resume_with_change(&set, &plain.checkpoint(1).unwrap()), &[key]);
    }
}
