//! Well-known kinds of file that tokenfeed cannot read. Their headers must not pass for tokens or for prose.
//!
//! Tokens can spell any magic number by chance, and prose can quote one. So each test here also looks at the
//! fields that follow the magic number.

use super::integer_at;
use crate::types::extension_of;

/// Kinds that have no sure signature, by their extensions.
const BY_EXTENSION: [(&str, &str); 5] = [
    ("safetensors", SAFETENSORS),
    (
        "pbin",
        "is a packed file of Modalities, with a header and an index around its tokens; save the tokens as .npy",
    ),
    ("pt pth", "is a PyTorch file; save its tokens as .npy"),
    ("tfrecord tfrecords", "is a TFRecord file; save its records as Parquet or JSON Lines"),
    ("arrayrecord array_record", "is an ArrayRecord file; save its records as Parquet or JSON Lines"),
];
const SAFETENSORS: &str = "is a safetensors file; save its tokens as .npy";

/// Whether a file only stands in for data that Git LFS has not fetched.
pub(super) fn is_lfs_pointer(head: &[u8]) -> bool {
    head.starts_with(b"version https://git-lfs.github.com/spec/")
}

/// If a file is of a kind that cannot be read: what it is, and what to do. The words follow "it".
///
/// `head` is the start of its content, after any gzip or Zstandard.
pub fn unsupported_kind(name: &str, head: &[u8]) -> Option<&'static str> {
    let is_binary = head.iter().any(|&byte| byte < 9)
        || str::from_utf8(head).is_err_and(|error| error.error_len().is_some());
    let extension = extension_of(name);
    let by_content = match head {
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&', b'S', b'Y', ..] if is_binary => {
            "is compressed with bzip2; decompress it, or for text pipe it into build: bzcat FILE |"
        }
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] if extension == "xz" || has_xz_flags(head) => {
            "is compressed with xz; decompress it, or for text pipe it into build: xzcat FILE |"
        }
        // The flags of version 1, and a block size.
        [0x04, 0x22, 0x4D, 0x18, 0x40..=0x7D, 0x40 | 0x50 | 0x60 | 0x70, ..] => {
            "is compressed with lz4; decompress it, or for text pipe it into build: lz4cat FILE |"
        }
        [b'P', b'K', 3, 4, ..] if matches!(&*extension, "zip" | "npz" | "xlsx") || is_zip_entry(head) => {
            "is a zip archive, as .npz, PyTorch and spreadsheet files are too; unpack it, or save it as .npy or CSV"
        }
        [b'7', b'z', 0xBC, 0xAF, 0x27, 0x1C, 0, 2..=4, ..] => "is a 7z archive; unpack it",
        [b'R', b'a', b'r', b'!', 0x1A, 7, 0 | 1, ..] => "is a RAR archive; unpack it",
        [b'O', b'b', b'j', 1, ..] if memchr::memmem::find(head, b"avro.schema").is_some() => {
            "is an Avro file; save its records as Parquet or JSON Lines"
        }
        _ if head.starts_with(b"SQLite format 3\0") => {
            "is an SQLite database; export it as JSON Lines or CSV"
        }
        _ if is_tar_entry(head) => "is a tar archive; unpack it",
        _ if is_hdf5(head) => "is an HDF5 file; save its tokens as .npy",
        _ if is_warc(head) => {
            "is a WARC file, with headers between its pages; extract the text to JSON Lines"
        }
        _ if is_safetensors(head) => SAFETENSORS,
        _ if is_lfs_pointer(head) => "is a Git LFS pointer, not the data; run `git lfs pull`",
        _ => "",
    };
    let by_name =
        BY_EXTENSION.iter().find(|(extensions, _)| extensions.split(' ').any(|known| known == extension));
    // `.pth` is also a text file of Python's.
    (!by_content.is_empty())
        .then_some(by_content)
        .or(by_name.filter(|_| is_binary).map(|(_, problem)| *problem))
}

/// Two bytes of flags follow xz's magic number, and then their CRC-32.
fn has_xz_flags(head: &[u8]) -> bool {
    let mut crc = flate2::Crc::new();
    crc.update(head.get(6..8).unwrap_or_default());
    integer_at::<4>(head, 8) == Some(crc.sum().into())
}

/// A zip entry has a known version and compression method, and a name that is text.
fn is_zip_entry(head: &[u8]) -> bool {
    let field = |at| integer_at::<2>(head, at).unwrap_or(u64::MAX);
    let name = head.get(30..).and_then(|rest| rest.get(..field(26) as usize)).unwrap_or_default();
    field(4) & 0xff <= 63
        && matches!(field(8), 0 | 8 | 9 | 12 | 14 | 93 | 95 | 98 | 99)
        && !name.is_empty()
        && name.iter().all(|&byte| byte >= b' ')
}

/// A tar header holds, in octal, the sum of its 512 bytes, in which that field itself counts as spaces.
fn is_tar_entry(head: &[u8]) -> bool {
    let Some(header) = head.get(..512) else { return false };
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    let field = &header[148..156];
    let stated = u32::from_str_radix(String::from_utf8_lossy(field).trim_matches([' ', '\0']), 8);
    header.contains(&0) && stated == Ok(sum(header) - sum(field) + 8 * u32::from(b' '))
}

/// HDF5's signature is followed by a version. MATLAB puts 512 bytes of its own before it.
fn is_hdf5(head: &[u8]) -> bool {
    let superblock = |at| head.get(at..).and_then(|rest: &[u8]| rest.strip_prefix(b"\x89HDF\r\n\x1a\n"));
    [0, 512].into_iter().filter_map(superblock).any(|rest| matches!(rest, [0..=3, ..]))
}

/// A WARC record begins with a line such as `WARC/1.0`, and then with its header fields.
fn is_warc(head: &[u8]) -> bool {
    let mut lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let version = lines.next().and_then(|line| line.strip_prefix(b"WARC/"));
    version.is_some_and(|version| version.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.'))
        && lines.take_while(|line| !line.is_empty()).any(|line| line.starts_with(b"WARC-"))
}

/// A safetensors file begins with the length of a JSON object that describes its tensors.
fn is_safetensors(head: &[u8]) -> bool {
    let mentions = |key: &[u8]| memchr::memmem::find(head, key).is_some();
    integer_at::<8>(head, 0).is_some_and(|len| len < 100 << 20)
        && head[8..].starts_with(b"{\"")
        && (mentions(b"\"data_offsets\"") || mentions(b"\"__metadata__\""))
}
