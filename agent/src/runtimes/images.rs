//! Which images may be started.

use crate::base::settings::{Setting, Settings, Sources};

const ALLOWED_IMAGES: Setting = Setting::value(
    "allowed-images",
    "LIST",
    "SPDK images that may be started: repositories, full names, or prefixes that end in *; by default any",
);

#[derive(Debug, Clone)]
pub struct AllowedImages(Option<Vec<String>>);

impl Settings for AllowedImages {
    fn read(sources: &mut Sources) -> Self {
        Self(sources.optional(&ALLOWED_IMAGES))
    }
}

impl AllowedImages {
    pub fn permit(&self, image: &str) -> Result<(), String> {
        let is_allowed = self.0.as_ref().is_none_or(|all| all.iter().any(|it| covers(it, image)));
        is_allowed
            .then_some(())
            .ok_or_else(|| format!("the image {image} is not among --allowed-images"))
    }
}

/// A repository covers its tags and digests, but no longer name, and no registry on another port.
fn covers(pattern: &str, image: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => image.starts_with(prefix),
        None => image.strip_prefix(pattern).is_some_and(|rest| {
            rest.is_empty() || (rest.starts_with([':', '@']) && !rest.contains('/'))
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_no_look_alike() {
        for (pattern, image, is_covered) in [
            ("example.com/ultra", "example.com/ultra", true),
            ("example.com/ultra", "example.com/ultra:26", true),
            ("example.com/ultra", "example.com/ultra@sha256:ab", true),
            ("example.com/ultra", "example.com/ultra-other:26", false),
            ("example.com/ultra", "example.com/ultra/other", false),
            ("example.com/ultra:26", "example.com/ultra:261", false),
            ("ultra", "ultra:5000/other", false),
            ("example.com/*", "example.com/any/thing:1", true),
            ("example.com/*", "example.com.test/ultra", false),
        ] {
            assert_eq!(covers(pattern, image), is_covered, "{pattern} {image}");
        }
    }
}
