//! Files that change while a source is open.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use shard_reader::Io;
use shard_reader::internal::{FileChange, Scratch};

use crate::files;
use crate::support::{Site, says, visit};

fn edit(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

const CHANGES: [fn(&Path); 4] = [
    |path| fs::remove_file(path).unwrap(),
    |path| edit(path).set_len(6).unwrap(),
    |path| {
        let other = path.with_extension("new");
        fs::write(&other, [9; 8]).unwrap();
        edit(&other).set_modified(fs::metadata(path).unwrap().modified().unwrap()).unwrap();
        fs::rename(other, path).unwrap();
    },
    |path| {
        std::os::unix::fs::FileExt::write_at(&edit(path), &[9], 7).unwrap();
        edit(path).set_modified(SystemTime::UNIX_EPOCH).unwrap();
    },
];

fn site(io: Io) -> Site {
    let mut site = Site::new();
    files::raw(&site.data, &[vec![vec![1, 2, 3, 4]], vec![vec![5, 6]]]);
    site.store.io = io;
    site
}

#[test]
fn a_change_is_an_error_at_the_next_read_or_when_the_file_is_next_opened() {
    for change in CHANGES {
        for (io, reads_first, evicts) in [
            (Io::Read, true, false),
            (Io::Read, false, false),
            (Io::Mmap, false, false),
            (Io::Mmap, true, true),
        ] {
            let mut site = site(io);
            site.store.max_open_shards = evicts.then_some(1);
            let (source, mut scratch) = (site.open(), Scratch::default());
            if reads_first {
                assert_eq!(visit(&source, 0, 6, &mut scratch).unwrap(), [1, 2, 3, 4, 5, 6]);
            }
            change(&site.data.join("s0.bin"));
            says(visit(&source, 0, 2, &mut scratch), &["s0.bin", "after it was opened"]);
            assert_eq!(visit(&source, 4, 2, &mut scratch).unwrap(), [5, 6]);
        }
    }
}

#[test]
fn a_change_to_a_mapped_file_is_noticed_by_a_check() {
    for change in CHANGES {
        let site = site(Io::Mmap);
        let source = site.open();
        visit(&source, 0, 2, &mut Scratch::default()).unwrap();
        let check = || FileChange::of(&source, 0).map_or(Ok(()), |change| Err(change.into()));
        check().unwrap();
        change(&site.data.join("s0.bin"));
        says(check(), &["s0.bin", "after it was opened"]);
    }
}

#[test]
fn a_new_link_or_mode_is_no_change() {
    let site = site(Io::Read);
    let (source, path) = (site.open(), site.data.join("s0.bin"));
    visit(&source, 0, 2, &mut Scratch::default()).unwrap();
    fs::hard_link(&path, site.root().join("link")).unwrap();
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o444)).unwrap();
    assert_eq!(visit(&source, 0, 2, &mut Scratch::default()).unwrap(), [1, 2]);
}
