//! The manual's links lead to files and headings that exist.

use std::path::Path;

use crate::{has_extension, root, text_files};

/// Returns the anchor that GitHub makes of a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.trim().chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

fn exists(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if wanted.is_empty() {
        return target.exists();
    }
    let text = std::fs::read_to_string(target).unwrap_or_default();
    text.lines().any(|line| line.starts_with('#') && anchor(line.trim_start_matches('#')) == wanted)
}

#[test]
fn every_link_within_the_manual_leads_somewhere() {
    let mut broken = Vec::new();
    for (page, text) in text_files(root()).iter().filter(|(path, _)| has_extension(path, "md")) {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://") && !exists(page, link)) {
            broken.push(format!("{}: {link}", page.display()));
        }
    }
    assert!(broken.is_empty(), "These links are broken:\n{}", broken.join("\n"));
}
