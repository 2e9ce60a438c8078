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

/// A packed home folder.
pub struct Archive {
    /// The gzipped tar archive, which is empty if the folder is.
    pub gzipped: Vec<u8>,
    /// The digest of the archive before compression.
    pub digest: Fingerprint,
    /// How many files did not fit.
    pub left_out: usize,
}

/// Something in a home folder. `R` is a file's content, or a reader of it.
pub enum Item<R> {
    Folder,
    Symlink(PathBuf),
    File { length: u64, is_executable: bool, content: R },
}

/// Collects files up to a limit. The largest are left out first, so that a bot's own log cannot crowd out the small
/// files in which it keeps its state.
pub struct Packer {
    limit: u64,
    size: u64,
    left_out: usize,
    /// The items so far, ordered by size and then by path.
    items: BTreeMap<(u64, PathBuf), DatedItem>,
}

/// An item that has been read into memory.
struct DatedItem {
    /// The time of its last change, in seconds since the Unix epoch.
    modified: u64,
    item: Item<Vec<u8>>,
}

impl Packer {
    pub fn new(limit: usize) -> Self {
        Self { limit: limit.min(Blob::MAX_LEN) as u64, size: 0, left_out: 0, items: BTreeMap::new() }
    }

    /// Adds an item, and leaves out it or larger ones if they do not all fit.
    pub fn add(&mut self, path: PathBuf, modified: u64, item: Item<impl Read>) -> io::Result<()> {
        let length = match &item {
            Item::Folder => 0,
            Item::Symlink(target) => target.as_os_str().len() as u64,
            Item::File { length, .. } => *length,
        };
        let size = length.saturating_add(ENTRY_OVERHEAD + path.as_os_str().len() as u64);
        while self.size.saturating_add(size) > self.limit {
            self.left_out += 1;
            match self.items.last_entry().filter(|largest| largest.key().0 > size) {
                Some(largest) => {
                    let ((freed, _), _) = largest.remove_entry();
                    self.size -= freed;
                }
                None => return Ok(()),
            }
        }
        let item = match item {
            Item::Folder => Item::Folder,
            Item::Symlink(target) => Item::Symlink(target),
            Item::File { is_executable, content: reader, .. } => {
                let mut content = Vec::new();
                reader.take(length).read_to_end(&mut content)?;
                Item::File { length: content.len() as u64, is_executable, content }
            }
        };
        self.size += size;
        self.items.insert((size, path), DatedItem { modified, item });
        Ok(())
    }

    /// Adds what Docker sends of a folder. Its paths start with that folder's name.
    pub fn add_archive(&mut self, archive: impl Read) -> io::Result<()> {
        for entry in tar::Archive::new(archive).entries()? {
            let entry = entry?;
            let header = entry.header();
            let path = PathBuf::from_iter(entry.path()?.components().skip(1));
            let modified = header.mtime().unwrap_or(0);
            let is_executable = header.mode()? & 0o100 != 0;
            let item = match (header.entry_type(), entry.link_name()?.map(PathBuf::from)) {
                _ if path.as_os_str().is_empty() => continue,
                (EntryType::Directory, _) => Item::Folder,
                (EntryType::Symlink, Some(target)) => Item::Symlink(target),
                // A hard link becomes a symlink to where the container sees the original.
                (EntryType::Link, Some(original)) => Item::Symlink(Path::new("/mnt").join(original)),
                (EntryType::Regular, _) => Item::File { length: entry.size(), is_executable, content: entry },
                _ => continue,
            };
            self.add(path, modified, item)?;
        }
        Ok(())
    }

    /// Writes the archive. The same files always give the same archive.
    pub fn finish(self) -> io::Result<Archive> {
        let Self { left_out, items, .. } = self;
        if items.is_empty() {
            return Ok(Archive { gzipped: Vec::new(), digest: Fingerprint::of(b""), left_out });
        }
        let mut builder = tar::Builder::new(Vec::new());
        let by_path: BTreeMap<_, _> = items.into_iter().map(|((_, path), dated)| (path, dated)).collect();
        for (path, DatedItem { modified, item }) in by_path {
            let (kind, mode) = match &item {
                Item::Folder => (EntryType::Directory, 0o755),
                Item::Symlink(_) => (EntryType::Symlink, 0o777),
                Item::File { is_executable: true, .. } => (EntryType::Regular, 0o755),
                Item::File { .. } => (EntryType::Regular, 0o644),
            };
            let length = if let Item::File { length, .. } = &item { *length } else { 0 };
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(length);
            header.set_mtime(modified);
            match item {
                Item::Folder => builder.append_data(&mut header, path, io::empty()),
                Item::Symlink(target) => builder.append_link(&mut header, path, target),
                Item::File { content, .. } => builder.append_data(&mut header, path, &content[..]),
            }?;
        }
        let tar = builder.into_inner()?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&tar)?;
        Ok(Archive { gzipped: gzip.finish()?, digest: Fingerprint::of(&tar), left_out })
    }
}

/// Unpacks an archive and leaves everything writable, since the container's user may be any.
///
/// It is all on disk afterwards, or a power cut could leave empty files that would then replace the stored copy.
pub fn unpack(gzipped: &[u8], folder: &Path) -> io::Result<()> {
    tar::Archive::new(GzDecoder::new(gzipped).take(2 * Blob::MAX_LEN as u64)).unpack(folder)?;
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if !entry.path_is_symlink() {
            let is_executable = entry.metadata()?.permissions().mode() & 0o100 != 0;
            let mode = if is_executable { 0o777 } else { 0o666 };
            fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
            fs::File::open(entry.path())?.sync_all()?;
        }
    }
    Ok(())
}
