//! Reads a folder that a running container can change at any moment.
//!
//! Each name is opened relative to its open parent and without following symlinks, so no swap can lead outside the
//! folder.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cfleet_runtime::disk;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, open, openat, readlinkat, statat};

use super::archive::{Item, Packer};

const FLAGS: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const MAX_DEPTH: usize = 64;
const MAX_ENTRIES: usize = 100_000;

/// Adds the files, folders and symlinks under `folder` to the packer.
pub fn add_folder(folder: &Path, packer: &mut Packer) -> io::Result<()> {
    let root = open(folder, FLAGS | OFlags::DIRECTORY, Mode::empty())?;
    Walk { packer, entries: 0 }.folder(root, Path::new(""))
}

/// A walk that is under way, with the number of entries that it has seen.
struct Walk<'a> {
    packer: &'a mut Packer,
    entries: usize,
}

impl Walk<'_> {
    fn folder(&mut self, folder: OwnedFd, path: &Path) -> io::Result<()> {
        for entry in Dir::read_from(&folder)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            self.entries += 1;
            if self.entries > MAX_ENTRIES || path.components().count() > MAX_DEPTH {
                let limits = format!("it has over {MAX_ENTRIES} files, or folders over {MAX_DEPTH} deep");
                return Err(io::Error::other(limits));
            }
            if name != "." && name != ".." {
                // The container may have deleted it since it was listed.
                disk::if_found(self.entry(&folder, name, &path.join(name)))?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, parent: &OwnedFd, name: &OsStr, path: &Path) -> io::Result<()> {
        match FileType::from_raw_mode(statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
            FileType::Symlink => {
                let target = readlinkat(parent, name, Vec::new())?;
                let item = Item::<File>::Symlink(OsStr::from_bytes(target.as_bytes()).into());
                self.packer.add(path.into(), 0, item)
            }
            FileType::Directory => {
                self.packer.add(path.into(), 0, Item::<File>::Folder)?;
                self.folder(openat(parent, name, FLAGS | OFlags::DIRECTORY, Mode::empty())?, path)
            }
            FileType::RegularFile => {
                let content = File::from(openat(parent, name, FLAGS, Mode::empty())?);
                let found = content.metadata()?;
                if !found.is_file() {
                    return Ok(());
                }
                let item =
                    Item::File { length: found.len(), is_executable: found.mode() & 0o100 != 0, content };
                self.packer.add(path.into(), found.mtime().try_into().unwrap_or(0), item)
            }
            _ => Ok(()),
        }
    }
}
