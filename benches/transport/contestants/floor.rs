//! The least that any encrypted transport must do: no headers, no feedback and no repair.

use std::io::{self, IoSliceMut};
use std::sync::Arc;

use castflow_link::Side;
use castflow_wire::{FrameCipher, FrameId, FrameKeys};
use quinn_udp::{BATCH_SIZE, RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;

use super::Course;
use crate::log::Source;

const DATAGRAM: usize = 1472;

/// As many as one system call takes.
const BATCH_BYTES: usize = 44 * DATAGRAM;

pub(super) fn start(course: Course<'_>) -> anyhow::Result<()> {
    let Course { trial, sending, receiving, socket, address, mut logs } = course;
    let (log, keys, frame_bytes) =
        (logs.remove(0), FrameKeys::random(), trial.workload.frame_bytes);

    let (own, cipher) = (trial.network.bind(Side::Sender)?, FrameCipher::new(&keys));
    let state = UdpSocketState::new((&own).into())?;
    let entered = sending.enter();
    let mut source = Source::new(Arc::clone(&log))?;
    drop(entered);
    sending.spawn(async move {
        let mut contents = Vec::new();
        while let Some(payload) = source.next().await {
            for (index, part) in payload.chunks(BATCH_BYTES).enumerate() {
                part.clone_into(&mut contents);
                cipher.apply(
                    FrameId::FIRST,
                    index * BATCH_BYTES / FrameCipher::BLOCK,
                    &mut contents,
                );
                let (contents, segment_size) = (&contents[..], Some(DATAGRAM));
                let transmit = Transmit {
                    destination: address,
                    ecn: None,
                    contents,
                    segment_size,
                    src_ip: None,
                };
                state.try_send((&own).into(), &transmit)?;
            }
        }
        anyhow::Ok(())
    });

    let _entered = receiving.enter();
    let (state, cipher) = (UdpSocketState::new((&socket).into())?, FrameCipher::new(&keys));
    let socket = tokio::net::UdpSocket::from_std(socket)?;
    receiving.spawn(async move {
        let (mut storage, mut metas) =
            (vec![0; BATCH_SIZE << 16], [RecvMeta::default(); BATCH_SIZE]);
        let mut buffers: Vec<_> = storage.chunks_mut(1 << 16).map(IoSliceMut::new).collect();
        let (mut frame, mut number) = (Vec::new(), 0);
        while socket.readable().await.is_ok() {
            let mut count = 0;
            let _ = socket.try_io(Interest::READABLE, || {
                count = state.recv((&socket).into(), &mut buffers, &mut metas)?;
                if count < BATCH_SIZE { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            for (meta, buffer) in metas.iter().zip(&buffers).take(count) {
                frame.extend_from_slice(&buffer[..meta.len]);
                if frame.len() >= frame_bytes {
                    cipher.apply(FrameId::FIRST, 0, &mut frame);
                    log.delivered(number, &frame);
                    number += 1;
                    frame.clear();
                }
            }
        }
    });
    Ok(())
}
