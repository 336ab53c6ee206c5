//! Classic BPF programs that act on SYNs, the packets that open TCP connections. Attaching one to
//! our own TCP socket needs `CAP_NET_ADMIN` on recent kernels, and no privilege on others.

use std::io;
use std::os::fd::AsFd;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX,
    BPF_MSH, BPF_RET, BPF_W,
};
use socket2::{SockFilter, SockRef};

// These are offsets in the TCP header.
const SOURCE_PORT: u32 = 0;
const DESTINATION_PORT: u32 = 2;
const FLAGS: u32 = 13;
const SYN: u32 = 0x02;
const ACK: u32 = 0x10;
/// Loading from here gives the kind of device that the packet came through.
const DEVICE_TYPE: u32 = (libc::SKF_AD_OFF + libc::SKF_AD_HATYPE) as u32;
const PASS: u32 = u32::MAX;
const DROP: u32 = 0;

/// Has a listener drop every SYN except those from `allowed_ports`. With `only_local`, those from
/// other machines pass too.
pub(super) fn drop_syns(
    listener: &impl AsFd,
    allowed_ports: &[u16],
    only_local: bool,
) -> io::Result<()> {
    let mut program =
        vec![statement(BPF_LD | BPF_B | BPF_ABS, FLAGS), statement(BPF_ALU | BPF_AND, SYN | ACK)];
    program.extend(return_unless(SYN, PASS));
    if only_local {
        program.push(statement(BPF_LD | BPF_W | BPF_ABS, DEVICE_TYPE));
        program.extend(return_unless(libc::ARPHRD_LOOPBACK.into(), PASS));
    }
    program.push(statement(BPF_LD | BPF_H | BPF_ABS, SOURCE_PORT));
    for port in allowed_ports {
        program.extend([jump_if_equal((*port).into(), 0, 1), statement(BPF_RET, PASS)]);
    }
    program.push(statement(BPF_RET, DROP));
    SockRef::from(listener).attach_filter(&program).map_err(|error| match error.kind() {
        kind @ io::ErrorKind::PermissionDenied => {
            io::Error::new(kind, "this kernel allows a slow connect only with CAP_NET_ADMIN")
        }
        _ => error,
    })
}

/// Undoes [`drop_syns`].
pub(super) fn allow_syns(listener: &impl AsFd) {
    // This fails only if there is no filter.
    let _ = SockRef::from(listener).detach_filter();
}

/// Has a raw socket receive nothing but the SYNs for one port. Only an IPv4 socket sees the IP header.
pub(super) fn receive_only_syns(raw: &impl AsFd, port: u16, is_ipv4: bool) -> io::Result<()> {
    let find_tcp_header = if is_ipv4 { BPF_LDX | BPF_B | BPF_MSH } else { BPF_LDX | BPF_IMM };
    let mut program =
        vec![statement(find_tcp_header, 0), statement(BPF_LD | BPF_H | BPF_IND, DESTINATION_PORT)];
    program.extend(return_unless(port.into(), DROP));
    program.extend([
        statement(BPF_LD | BPF_B | BPF_IND, FLAGS),
        statement(BPF_ALU | BPF_AND, SYN | ACK),
    ]);
    program.extend(return_unless(SYN, DROP));
    program.push(statement(BPF_RET, PASS));
    SockRef::from(raw).attach_filter(&program)
}

fn return_unless(value: u32, verdict: u32) -> [SockFilter; 2] {
    [jump_if_equal(value, 1, 0), statement(BPF_RET, verdict)]
}

fn jump_if_equal(value: u32, skipped_if_equal: u8, skipped_otherwise: u8) -> SockFilter {
    SockFilter::new((BPF_JMP | BPF_JEQ) as u16, skipped_if_equal, skipped_otherwise, value)
}

fn statement(code: u32, operand: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, operand)
}
