//! Tests that pack a real folder and unpack it again.

use std::fs;

use walkdir::WalkDir;

use super::archive::{Packer, unpack};

#[test]
fn the_largest_files_are_left_out_and_a_symlink_is_never_followed() {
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
    assert_eq!(names, ["b.log", "link", "store", "losses"]);
    assert_eq!(archive.left_out, 2);
    assert_eq!(fs::read(restored.path().join("store/losses")).unwrap(), b"3");
    assert!(restored.path().join("link").is_symlink());
}
