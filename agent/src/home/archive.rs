//! Packing and unpacking the archive of a home folder.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cfleet_types::{Blob, Fingerprint};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};
use walkdir::WalkDir;

/// What an entry takes in an archive besides its content and its path.
const ENTRY_OVERHEAD: u64 = 1024;

pub struct Archive {
    /// It is empty if the folder is.
    pub gzipped: Vec<u8>,
    pub digest: Fingerprint,
    /// How many files did not fit.
    pub left_out: usize,
}

pub enum Item<R> {
    Folder,
    Link(PathBuf),
    File { length: u64, is_executable: bool, content: R },
}

/// Collects files up to a limit. The largest give way, so a bot's own log cannot cost it its counters.
pub struct Packer {
    limit: u64,
    size: u64,
    left_out: usize,
    /// These are ordered by size and then by path.
    items: BTreeMap<(u64, PathBuf), DatedItem>,
}

/// An item, after the time of its last change.
type DatedItem = (u64, Item<Vec<u8>>);

impl Packer {
    pub fn new(limit: usize) -> Self {
        Self { limit: limit.min(Blob::MAX_LEN) as u64, size: 0, left_out: 0, items: BTreeMap::new() }
    }

    pub fn add(&mut self, path: PathBuf, modified: u64, item: Item<impl Read>) -> io::Result<()> {
        let length = match &item {
            Item::Folder => 0,
            Item::Link(target) => target.as_os_str().len() as u64,
            Item::File { length, .. } => *length,
        };
        let size = length.saturating_add(ENTRY_OVERHEAD + path.as_os_str().len() as u64);
        while self.size.saturating_add(size) > self.limit {
            self.left_out += 1;
            match self.items.last_entry().filter(|largest| largest.key().0 > size) {
                Some(largest) => self.size -= largest.remove_entry().0.0,
                None => return Ok(()),
            }
        }
        let item = match item {
            Item::Folder => Item::Folder,
            Item::Link(target) => Item::Link(target),
            Item::File { is_executable, content: reader, .. } => {
                let mut content = Vec::new();
                reader.take(length).read_to_end(&mut content)?;
                Item::File { length: content.len() as u64, is_executable, content }
            }
        };
        self.size += size;
        self.items.insert((size, path), (modified, item));
        Ok(())
    }

    /// Adds what Docker sends of a folder. Its paths start with that folder's name.
    pub fn add_archive(&mut self, archive: impl Read) -> io::Result<()> {
        for entry in tar::Archive::new(archive).entries()? {
            let entry = entry?;
            let (header, path) = (entry.header(), PathBuf::from_iter(entry.path()?.components().skip(1)));
            let (modified, is_executable) = (header.mtime().unwrap_or(0), header.mode()? & 0o100 != 0);
            let item = match (header.entry_type(), entry.link_name()?.map(PathBuf::from)) {
                _ if path.as_os_str().is_empty() => continue,
                (EntryType::Directory, _) => Item::Folder,
                (EntryType::Symlink, Some(target)) => Item::Link(target),
                (EntryType::Link, Some(original)) => Item::Link(Path::new("/mnt").join(original)),
                (EntryType::Regular, _) => Item::File { length: entry.size(), is_executable, content: entry },
                _ => continue,
            };
            self.add(path, modified, item)?;
        }
        Ok(())
    }

    /// The same files always give the same archive.
    pub fn finish(self) -> io::Result<Archive> {
        let Self { left_out, items, .. } = self;
        if items.is_empty() {
            return Ok(Archive { gzipped: Vec::new(), digest: Fingerprint::of(b""), left_out });
        }
        let mut builder = tar::Builder::new(Vec::new());
        for (path, (modified, item)) in
            BTreeMap::from_iter(items.into_iter().map(|((_, path), rest)| (path, rest)))
        {
            let (kind, mode, length) = match &item {
                Item::Folder => (EntryType::Directory, 0o755, 0),
                Item::Link(_) => (EntryType::Symlink, 0o777, 0),
                Item::File { length, is_executable: true, .. } => (EntryType::Regular, 0o755, *length),
                Item::File { length, .. } => (EntryType::Regular, 0o644, *length),
            };
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(length);
            header.set_mtime(modified);
            match item {
                Item::Folder => builder.append_data(&mut header, path, io::empty()),
                Item::Link(target) => builder.append_link(&mut header, path, target),
                Item::File { content, .. } => builder.append_data(&mut header, path, &content[..]),
            }?;
        }
        let (tar, mut gzip) = (builder.into_inner()?, GzEncoder::new(Vec::new(), Compression::fast()));
        gzip.write_all(&tar)?;
        Ok(Archive { gzipped: gzip.finish()?, digest: Fingerprint::of(&tar), left_out })
    }
}

/// Leaves everything writable, since the container's user may be any.
///
/// It is all on disk afterwards, or a power cut could leave empty files that would then replace the stored copy.
pub fn unpack(gzipped: &[u8], folder: &Path) -> io::Result<()> {
    tar::Archive::new(GzDecoder::new(gzipped).take(2 * Blob::MAX_LEN as u64)).unpack(folder)?;
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            let is_executable = entry.metadata()?.permissions().mode() & 0o100 != 0;
            fs::set_permissions(
                entry.path(),
                Permissions::from_mode(if is_executable { 0o777 } else { 0o666 }),
            )?;
            fs::File::open(entry.path())?.sync_all()?;
        }
    }
    Ok(())
}

#[test]
fn the_largest_files_give_way_and_a_link_is_never_followed() {
    let [home, outside, restored] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    fs::create_dir(home.path().join("store")).unwrap();
    for (name, length) in [("store/losses", 1), ("a.log", 9000), ("b.log", 8000), ("huge", 99_000)] {
        fs::write(home.path().join(name), vec![b'3'; length]).unwrap();
    }
    fs::write(outside.path().join("secret"), "secret").unwrap();
    std::os::unix::fs::symlink(outside.path(), home.path().join("link")).unwrap();

    let mut packer = Packer::new(16_000);
    super::walk::add_folder(home.path(), &mut packer).unwrap();
    let archive = packer.finish().unwrap();
    unpack(&archive.gzipped, restored.path()).unwrap();
    let entries = WalkDir::new(restored.path()).min_depth(1).sort_by_file_name().into_iter();
    let names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().to_str().unwrap().to_owned()));
    assert_eq!((names, archive.left_out), (["b.log", "link", "store", "losses"].map(String::from).into(), 2));
    assert_eq!(fs::read(restored.path().join("store/losses")).unwrap(), b"3");
    assert!(restored.path().join("link").is_symlink());
}
