//! Classifiers, their gradients and their optimizers, all on one flat buffer of parameters.

mod export;
mod fingerprint;
mod network;
mod optimizer;
#[cfg(test)]
mod tests;
mod workspace;

pub use fingerprint::fingerprint;
pub use network::Network;
pub use optimizer::Optimizer;
pub use shoal_kernels::{Update, squared_norm};
pub use workspace::Workspace;
