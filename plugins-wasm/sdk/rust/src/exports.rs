//! The calling convention.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;

use crate::{Answer, Message, Server};

#[link(wasm_import_module = "inlay")]
unsafe extern "C" {
    #[link_name = "log"]
    fn host_log(address: *const u8, length: usize);
}

thread_local! {
    static SERVER: RefCell<Option<Server>> = const { RefCell::new(None) };
    // It holds the request, and then the answer.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn log(line: &str) {
    // SAFETY: the host only reads these bytes, and only during the call.
    unsafe { host_log(line.as_ptr(), line.len()) }
}

pub fn start(server: fn() -> Server) {
    // This target has no standard error, so a panic would show only as a trap.
    std::panic::set_hook(Box::new(|panic| {
        let payload = panic.payload();
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let place = panic.location().map(|at| format!(" at {}:{}", at.file(), at.line()));
        log(&format!("panic: {}{}", text.unwrap_or("no message"), place.unwrap_or_default()));
    }));
    SERVER.set(Some(server()));
}

/// A failed allocation aborts without a panic, so the allocator has to say why.
struct Telling;

#[global_allocator]
static ALLOCATOR: Telling = Telling;

fn tell(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        log("fatal error: out of memory");
    }
    memory
}

// SAFETY: each method passes its arguments on to the system's allocator, and returns what that does.
unsafe impl GlobalAlloc for Telling {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        tell(unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        tell(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { System.dealloc(memory, layout) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn inlay_abi_version() -> u32 {
    1
}

#[unsafe(no_mangle)]
extern "C" fn inlay_buffer(length: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(length, 0);
        buffer.as_mut_ptr()
    })
}

#[unsafe(no_mangle)]
extern "C" fn inlay_call(op: i32, length: usize) -> u64 {
    BUFFER.with_borrow_mut(|buffer| {
        let answer = SERVER.with_borrow_mut(|server| match server {
            Some(server) => server.serve(op, &buffer[..length]),
            None => Answer { error: "no plugin is registered; use inlay_sdk::register!".into(), ..Answer::default() },
        });
        buffer.clear();
        answer.encode_to(buffer);
        ((buffer.as_ptr() as u64) << 32) | buffer.len() as u64
    })
}
