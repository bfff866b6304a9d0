//! The image, the Helm chart and the plain manifests, as an administrator installs them.

#![cfg(test)]

mod helm;
mod image;
mod install;
mod rendering;
mod scraping;
mod stand_ins;
mod variants;
