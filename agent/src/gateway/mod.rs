//! Named users, their rights, and the audit trail. All of it is opt-in.

mod audit;
mod directory;
mod objects;
pub mod password;
mod role;
mod user;

pub use audit::{Audit, AuditSettings, Entry, FlushAtExit};
pub use directory::Directory;
pub use user::User;
