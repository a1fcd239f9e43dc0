//! Document edges from marker tokens and from indexes.

use std::fs;

use shard_reader::internal::{Boundaries, Documents, Scratch};

use crate::files;
use crate::support::{Random, Site, ends, says};

#[test]
fn markers_give_the_same_documents_however_the_tokens_are_sharded() {
    let mut random = Random(9);
    for _ in 0..200 {
        let rarity = [2, 3, 90][random.below(3)];
        let shard = |_| {
            let longest = [2, 4, 200][random.below(3)];
            (0..random.below(longest)).map(|_| random.below(rarity) as u16).collect()
        };
        let shards: Vec<Vec<u16>> = (0..5).map(shard).collect();
        let tokens = shards.concat();
        let model = |is_edge: &dyn Fn(usize) -> bool| {
            (1..=tokens.len()).filter(|&at| at == tokens.len() || is_edge(at)).map(|at| at as u64).collect()
        };
        let mut site = Site::new();
        site.options.path = shards.into_iter().map(Into::into).collect();
        assert_eq!(ends(&site.open()), None);
        site.options.bos_id = Some(0);
        assert_eq!(ends(&site.open()), Some(model(&|at| tokens[at] == 0)));
        site.options.eos_id = Some(1);
        assert_eq!(ends(&site.open()), Some(model(&|at| tokens[at - 1] == 1 && tokens[at] != 1)));
    }
}

#[test]
fn a_range_has_the_documents_that_start_in_it() {
    let mut random = Random(3);
    for is_indexed in [false, true].repeat(25) {
        let mut site = Site::new();
        let shards = [0, 1, 2, 3].map(|_| random.below(6)).map(|count| random.documents(count));
        if is_indexed {
            files::datatrove(&site.data, &shards);
        } else {
            let marked =
                |documents: &Vec<Vec<u16>>| Vec::from_iter(documents.concat().iter().map(|id| id % 9)).into();
            (site.options.path, site.options.eos_id) = (shards.iter().map(marked).collect(), Some(0));
        }
        let source = site.open();
        let (all, count) = (ends(&source).unwrap(), source.token_count());
        let boundary_from = |token| [0].iter().chain(&all).copied().find(|&end| end >= token).unwrap();
        for _ in 0..40 {
            let mut bounds =
                [0; 2].map(|_| random.below(count as usize + 9).saturating_sub(4).min(count as usize) as u64);
            bounds.sort_unstable();
            let [start, end] = bounds.map(boundary_from);
            let starts = [0].iter().chain(&all);
            let inside = starts.zip(&all).filter(|&(&at, _)| at >= start && (at < end || end == count));
            let found = Documents::of(&source).unwrap().ends_in(bounds[0]..bounds[1]).unwrap();
            assert_eq!((found.tokens(), found.to_vec()), (start..end, inside.map(|(_, &end)| end).collect()));
        }
    }
}

#[test]
fn a_range_reads_no_index_outside_it() {
    let site = Site::new();
    files::datatrove(&site.data, &[0, 1, 2].map(|_| vec![vec![1; 3]; 3]));
    for name in ["s0.ds.index", "s2.ds.index"] {
        site.write(name, [5u64, 2, 9].map(u64::to_le_bytes).concat());
    }
    assert_eq!(*Documents::of(&site.open()).unwrap().ends_in(10..17).unwrap(), [15, 18]);
}

#[test]
fn an_index_comes_before_markers() {
    let mut site = Site::new();
    files::datatrove(&site.data, &[vec![vec![1, 2, 1], vec![], vec![3]]]);
    site.options.eos_id = Some(1);
    assert_eq!(
        (Documents::of(&site.open()).map(Documents::boundaries), ends(&site.open())),
        (Some(Boundaries::Index), Some(vec![3, 3, 4]))
    );
}

#[test]
fn cached_edges_follow_the_marker_and_the_file() {
    let mut site = Site::new();
    let file = fs::File::create(site.data.join("a.bin")).unwrap();
    let mark = |token: u64, id: u8| std::os::unix::fs::FileExt::write_at(&file, &[id], 2 * token).unwrap();
    let count = 4 << 20;
    file.set_len(2 * count).unwrap();
    mark(99, 1);
    mark(70_000, 2);
    site.options.eos_id = Some(1);
    assert_eq!([ends(&site.open()), ends(&site.open())], [Some(vec![100, count]), Some(vec![100, count])]);
    assert_eq!(site.cached().len(), 1);
    site.options.eos_id = Some(2);
    assert_eq!(ends(&site.open()), Some(vec![70_001, count]));
    mark(99, 2);
    assert_eq!(ends(&site.open()), Some(vec![100, 70_001, count]));
}

#[test]
fn starts_are_found_in_an_index_of_very_uneven_documents() {
    let lengths = [[1; 500], [0; 500], [2; 500]].join(&60_000);
    let site = Site::new();
    files::datatrove(&site.data, &[lengths.iter().map(|&len| vec![7; len]).collect()]);
    let (source, mut scratch) = (site.open(), Scratch::default());
    let mut all = [vec![0], ends(&source).unwrap()].concat();
    all.dedup();
    all.pop();
    for start in all.iter().flat_map(|&start| [start.saturating_sub(1), start, start + 1]) {
        let mut starts = Vec::new();
        Documents::of(&source).unwrap().indexed_starts(start..start + 40, &mut starts, &mut scratch).unwrap();
        assert!(starts.iter().eq(all.iter().filter(|at| (start..start + 40).contains(at))), "from {start}");
    }
}

#[test]
fn an_index_out_of_order_is_an_error() {
    let site = Site::new();
    files::datatrove(&site.data, &[vec![vec![1; 9]]]);
    site.write("s0.ds.index", [5u64, 2, 9].map(u64::to_le_bytes).concat());
    says(Documents::of(&site.open()).map(Documents::ends).transpose(), &["s0.ds", "out of order"]);
    says(
        Documents::of(&site.open()).unwrap().indexed_starts(1..9, &mut Vec::new(), &mut Scratch::default()),
        &["s0.ds", "out of order"],
    );
}
