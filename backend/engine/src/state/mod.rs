//! The engine's side of whatever holds the model's weights while a run trains. At present that is always parameter servers.

mod servers;

pub use servers::Servers;
