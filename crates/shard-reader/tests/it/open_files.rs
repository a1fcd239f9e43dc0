//! The bound on open maps and descriptors.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::{Resource, Rlimit, setrlimit};
use shard_reader::internal::{Documents, Scratch, TokenAccess};
use shard_reader::{Io, Source, Store};

use crate::files;
use crate::support::{Random, Site, as_child, largest_allocation, says, visit};

/// Shards of two tokens each, which count upward.
fn counting(shards: u16) -> Site {
    let site = Site::new();
    files::raw(
        &site.data,
        &(0..shards).map(|shard| vec![vec![2 * shard, 2 * shard + 1]]).collect::<Vec<_>>(),
    );
    site
}

fn read_at_random(source: &Source, seed: u64, mut after_each: impl FnMut() -> bool) {
    let (mut random, mut scratch) = (Random(seed), Scratch::default());
    loop {
        let start = random.below(source.token_count() as usize - 2) as u16;
        assert_eq!(visit(source, start.into(), 3, &mut scratch).unwrap(), [start, start + 1, start + 2]);
        if !after_each() {
            break;
        }
    }
}

#[cfg(target_os = "linux")]
fn maps_of(site: &Site) -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches(site.data.to_str().unwrap()).count()
}

#[test]
fn twenty_thousand_shards_stream_with_256_descriptors() {
    if let Some((_, options, mut store)) = as_child() {
        setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum: Some(256) }).unwrap();
        for io in [Io::Auto, Io::Read] {
            store.io = io;
            let store = Store::new(&store).unwrap();
            let source = Source::open(&options, &store).unwrap();
            assert_eq!(store.open_shards(), 0);
            assert!(visit(&source, 0, 40_000, &mut Scratch::default()).unwrap().into_iter().eq(0..40_000));
            assert_eq!(store.open_shards(), if io == Io::Read { 64 } else { 20_000 });
        }
        return;
    }
    assert!(
        counting(20_000)
            .child("open_files::twenty_thousand_shards_stream_with_256_descriptors")
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn many_threads_share_a_small_bound_without_deadlock() {
    let mut site = counting(12);
    for (io, bound) in [(Io::Mmap, 1), (Io::Read, 1), (Io::Mmap, 3)] {
        (site.store.io, site.store.max_open_shards) = (io, Some(bound));
        let store = &site.store();
        let sources = [(); 2].map(|()| Source::open(&site.options, store).unwrap());
        std::thread::scope(|scope| {
            for (seed, source) in (0..8).zip(sources.iter().cycle()) {
                let mut rounds = 0..200;
                scope.spawn(move || {
                    read_at_random(source, seed, || {
                        assert!(store.open_shards() <= bound);
                        rounds.next().is_some()
                    })
                });
            }
        });
        #[cfg(target_os = "linux")]
        assert_eq!(maps_of(&site), if io == Io::Mmap { bound / 2 } else { 0 });
        drop(sources);
        assert_eq!(store.open_shards(), 0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn past_the_bound_the_maps_stay_and_the_descriptor_used_least_recently_is_closed() {
    let mut site = counting(6);
    site.store.max_open_shards = Some(4);
    let source = site.open();
    for shard in [0, 1, 2, 3, 2, 4] {
        source.read(2 * shard, &mut [0]).unwrap();
    }
    let access = TokenAccess::of(&source);
    let mapped = (0..6).filter(|shard| access.address(access.place(2 * shard)) != 0);
    let open =
        std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|link| link.ok()?.path().read_link().ok());
    let mut open: Vec<_> = open.filter(|path| path.starts_with(&site.data)).collect();
    open.sort();
    assert_eq!(mapped.collect::<Vec<_>>(), [0, 1]);
    assert_eq!(open, ["s2.bin", "s4.bin"].map(|name| site.data.join(name)));
}

#[test]
#[cfg(target_os = "linux")]
fn all_stores_together_leave_the_process_half_of_its_maps() {
    const SHARDS: u16 = 1000;
    let limit: usize = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
    if limit > 300_000 {
        return eprintln!("skipped: reaching half of {limit} maps would take too long");
    }
    if let Some((_, options, mut store)) = as_child() {
        store.max_open_shards = Some(usize::MAX);
        let read_all = |_| {
            let source = Source::open(&options, &Store::new(&store).unwrap()).unwrap();
            let tokens = visit(&source, 0, 2 * usize::from(SHARDS), &mut Scratch::default()).unwrap();
            assert!(tokens.into_iter().eq(0..2 * SHARDS));
            source
        };
        let _sources: Vec<_> = (0..=limit / 2 / usize::from(SHARDS)).map(read_all).collect();
        return assert_eq!(
            std::fs::read_to_string("/proc/self/maps").unwrap().matches(".bin\n").count(),
            limit / 2
        );
    }
    assert!(
        counting(SHARDS)
            .child("open_files::all_stores_together_leave_the_process_half_of_its_maps")
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_source_that_overfills_the_bound_does_not_disturb_readers_of_another() {
    let mut site = counting(8);
    site.store.max_open_shards = Some(8);
    for _ in 0..10 {
        let (store, is_done) = (site.store(), &AtomicBool::new(false));
        let first = &Source::open(&site.options, &store).unwrap();
        std::thread::scope(|scope| {
            for seed in 0..3 {
                scope.spawn(move || read_at_random(first, seed, || !is_done.load(Relaxed)));
            }
            while store.open_shards() < 8 {
                std::thread::yield_now();
            }
            let mut rounds = 0..30;
            read_at_random(&Source::open(&site.options, &store).unwrap(), 9, || rounds.next().is_some());
            is_done.store(true, Relaxed);
        });
        #[cfg(target_os = "linux")]
        assert_eq!(maps_of(&site), 8);
        assert!(store.open_shards() <= 9);
    }
}

#[test]
fn a_source_that_is_added_when_the_bound_is_full_of_maps_gets_one_more() {
    let mut site = counting(3);
    site.store.max_open_shards = Some(3);
    let store = site.store();
    let read_all = || {
        let source = Source::open(&site.options, &store).unwrap();
        assert_eq!(visit(&source, 0, 6, &mut Scratch::default()).unwrap(), [0, 1, 2, 3, 4, 5]);
        source
    };
    let sources = [read_all(), read_all()];
    assert_eq!(store.open_shards(), 4);
    drop(sources);
    assert_eq!(store.open_shards(), 0);
}

#[test]
fn reading_open_shards_allocates_nothing() {
    let mut site = Site::new();
    files::megatron(&site.data, &[Random(5).documents(90), Random(6).documents(90)]);
    for io in [Io::Mmap, Io::Read] {
        site.store.io = io;
        let (source, mut scratch, mut starts) = (site.open(), Scratch::default(), Vec::with_capacity(99));
        let mut read_all = || {
            for start in (0..source.token_count() - 64).step_by(17) {
                TokenAccess::of(&source)
                    .visit(TokenAccess::of(&source).place(start), 64, &mut scratch, |_| {})
                    .unwrap();
                starts.clear();
                Documents::of(&source)
                    .unwrap()
                    .indexed_starts(start..start + 64, &mut starts, &mut scratch)
                    .unwrap();
            }
        };
        read_all();
        assert_eq!(largest_allocation(read_all), 0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn auto_reads_a_file_that_cannot_be_mapped() {
    if let Some((_, options, mut store)) = as_child() {
        setrlimit(Resource::As, Rlimit { current: Some(64 << 30), maximum: Some(64 << 30) }).unwrap();
        let mut read = |io| {
            store.io = io;
            visit(
                &Source::open(&options, &Store::new(&store).unwrap()).unwrap(),
                0,
                3,
                &mut Scratch::default(),
            )
        };
        assert_eq!(read(Io::Auto).unwrap(), [0, 1, 0]);
        return says(read(Io::Mmap), &["s0.bin", "cannot be mapped", "auto"]);
    }
    let site = counting(1);
    std::fs::File::options().write(true).open(site.data.join("s0.bin")).unwrap().set_len(1 << 40).unwrap();
    assert!(site.child("open_files::auto_reads_a_file_that_cannot_be_mapped").status().unwrap().success());
}

#[test]
#[cfg(target_os = "linux")]
fn advice_warms_all_of_a_long_range_and_nothing_far_from_it() {
    const MIB: u64 = 1 << 19;
    for io in [Io::Mmap, Io::Read] {
        let mut site = Site::new();
        site.store.io = io;
        let file = std::fs::File::create(site.data.join("a.bin")).unwrap();
        if rustix::fs::fstatfs(&file).unwrap().f_type as u32 == 0x0102_1994 {
            return eprintln!("skipped: a file in tmpfs is never cold");
        }
        // Pages of a sparse file enter the page cache only when they are read.
        file.set_len(1 << 30).unwrap();
        let source = site.open();
        TokenAccess::of(&source).advise(100 * MIB..120 * MIB);
        let is_ready = |token| {
            (0..1000).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(1));
                !TokenAccess::of(&source).is_cold(token)
            })
        };
        // Asking through a descriptor may fetch the page that is asked about, so only a map can tell.
        assert!(
            io == Io::Read
                || TokenAccess::of(&source).is_cold(99 * MIB)
                    && TokenAccess::of(&source).is_cold(121 * MIB)
                    && TokenAccess::of(&source).is_cold(99 * MIB)
        );
        assert!([100 * MIB, 110 * MIB, 120 * MIB - 1].into_iter().all(is_ready));
    }
}

#[test]
fn a_bound_of_zero_is_refused() {
    let mut site = Site::new();
    site.store.max_open_shards = Some(0);
    says(Store::new(&site.store), &["max_open_shards", "1 or more"]);
}
