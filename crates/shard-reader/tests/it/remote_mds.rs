//! MDS shards on a web server, whose samples are found without reading them.

use std::fs;

use shard_reader::internal::Scratch;
use shard_reader::verify;

use crate::files::{self, bytes, mds_sample};
use crate::support::{Random, Site, ends, mask, says, tokens, visit, wide};
use crate::web_server::Server;

const IDS: &str =
    r#""column_names": ["tokens"], "column_encodings": ["ndarray:uint16"], "column_sizes": [null]"#;

/// An array of this shape as Mosaic writes it.
fn array(shape: &[usize], data: &[u8]) -> Vec<u8> {
    let largest = *shape.iter().max().unwrap();
    let (code, width) = if largest < 256 {
        (0, 1)
    } else if largest < 65_536 {
        (1, 2)
    } else {
        (2, 4)
    };
    let sizes = shape.iter().flat_map(|size| size.to_le_bytes().into_iter().take(width));
    [(shape.len() as u8) << 2 | code].into_iter().chain(sizes).chain(data.iter().copied()).collect()
}

/// Serves the site's files, and makes them its source.
fn serve(site: &mut Site) -> Server {
    let server = Server::new();
    for path in fs::read_dir(&site.data).unwrap().map(|file| file.unwrap().path()) {
        server.put(&format!("set/{}", path.file_name().unwrap().display()), &fs::read(&path).unwrap());
    }
    site.pick(&format!("{}/set/", server.url));
    server
}

#[test]
fn one_row_fetches_under_a_twentieth_of_32_mb_in_four_shards() {
    let (mut site, columns) = (Site::new(), IDS.replace("uint16", "int32"));
    let shards =
        [0, 1, 2, 3].map(|seed| Random(seed).tokens(977 * 2048).chunks(2048).map(Vec::from).collect());
    files::mds_with(&site.data, &shards, &columns, |ids| {
        mds_sample(&[array(
            &[ids.len()],
            &Vec::from_iter(ids.iter().flat_map(|&id| i32::from(id).to_le_bytes())),
        )])
    });
    let server = serve(&mut site);
    let mut row = [0; 2049];
    site.open().read(5_000_000, &mut row).unwrap();
    assert!(row[..] == wide(&shards.concat().concat()[5_000_000..][..2049]));
    let sent = server.state().sent;
    println!("fetched {sent} bytes");
    assert!(sent < 32_000_000 / 20);
}

#[test]
fn ids_and_a_mask_of_any_length_read_as_they_do_from_a_disk() {
    let columns = r#""column_names": ["id", "input_ids", "loss_mask"], "column_sizes": [4, null, null],
                     "column_encodings": ["int32", "ndarray:uint16", "ndarray:uint8"]"#;
    let documents = [1, 254, 255, 256, 257, 65_535, 65_536, 0, 7].map(|len| Random(len as u64).tokens(len));
    let mut site = Site::new();
    files::mds_with(&site.data, &[documents.to_vec()], columns, |ids| {
        let flags: Vec<_> = ids.iter().map(|id| (id % 2) as u8).collect();
        let mut sample = mds_sample(&[array(&[ids.len()], &bytes(ids)), array(&[ids.len()], &flags)]);
        sample.splice(8..8, [9; 4]);
        sample
    });
    let read = |site: &Site| {
        let source = site.open();
        (tokens(&source).unwrap(), mask(&source).unwrap(), ends(&source))
    };
    let local = read(&site);
    let _server = serve(&mut site);
    assert!(read(&site) == local && local.0 == wide(&documents.concat()));
}

#[test]
fn samples_that_are_not_flat_are_read_right_or_refused() {
    // The header of three dimensions takes the room of one more token.
    let documents: Vec<_> =
        (0..60).map(|seed| [vec![seed as u16], Random(seed).tokens(199)].concat()).collect();
    for only in [None, Some(10)] {
        let mut site = Site::new();
        files::mds_with(&site.data, std::slice::from_ref(&documents), IDS, |ids| {
            let shape = if only.is_none_or(|only| only == ids[0]) { &[1, 1, 200][..] } else { &[200] };
            mds_sample(&[array(shape, &bytes(ids))])
        });
        let _server = serve(&mut site);
        let report = verify(&site.options, &site.store(), None).unwrap();
        assert_eq!((report.problems.len(), report.tokens), (0, 60 * 200));
        let read = visit(&site.open(), 10 * 200 + 50, 20, &mut Scratch::default());
        match only {
            None => assert_eq!(read.unwrap(), documents[10][50..70]),
            Some(_) => says(read, &["s0.mds", "sample 10", "local copy"]),
        }
    }
}
