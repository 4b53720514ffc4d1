//! Each module becomes a new plugin's lib.rs. They are gathered here to be linted and tested.
#![cfg(not(target_family = "wasm"))]

mod device;
mod qos;
mod queue;
mod quota;
mod score;
