//! The image, the Helm chart and the plain manifests, as an administrator installs them.

#![cfg(test)]

mod helm;
mod install;
mod rendering;
mod runbooks;
mod scraping;
mod stand_ins;
mod variants;

use spdk_agent_tests::image;
