//! quinn with a stream for each frame, set up as an expert would for this job.

use std::sync::Arc;

use castflow_link::Side;
use quinn::congestion::{BbrConfig, CubicConfig};
use quinn::rustls::RootCertStore;
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::{ClientConfig, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, TransportConfig};

use super::Course;
use crate::log::Source;
use crate::network::Network;

/// Large enough that no frame waits for flow control or, on a clean path, for slow start.
const WINDOW: u32 = 64 << 20;

fn transport(network: Network) -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config.initial_mtu(1472).min_mtu(1472).mtu_discovery_config(None);
    config.stream_receive_window(WINDOW.into()).send_window(WINDOW.into());
    config.max_concurrent_uni_streams(1024u32.into());
    // Older streams go first, as frames are wanted in order.
    config.send_fairness(false);
    if matches!(network, Network::Relay { .. }) {
        // Cubic cannot carry the workload at 1% loss.
        config.congestion_controller_factory(Arc::new(BbrConfig::default()));
    } else {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(WINDOW.into());
        config.congestion_controller_factory(Arc::new(cubic));
    }
    Arc::new(config)
}

pub(super) fn start(course: Course<'_>) -> anyhow::Result<()> {
    let Course { trial, sending, receiving, socket, address, mut logs } = course;
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut server = ServerConfig::with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    let mut client = ClientConfig::with_root_certificates(Arc::new(roots))?;
    server.transport_config(transport(trial.network));
    client.transport_config(transport(trial.network));
    let endpoint = |server, socket| {
        Endpoint::new(EndpointConfig::default(), server, socket, Arc::new(TokioRuntime))
    };

    let (log, entered) = (logs.remove(0), sending.enter());
    let own = endpoint(None, trial.network.bind(Side::Sender)?)?;
    let (connecting, mut source) =
        (own.connect_with(client, address, "localhost")?, Source::new(Arc::clone(&log))?);
    drop(entered);
    sending.spawn(async move {
        let connection = connecting.await?;
        while let Some(payload) = source.next().await {
            let mut stream = connection.open_uni().await?;
            stream.write_chunk(payload).await?;
            stream.finish()?;
        }
        anyhow::Ok(connection.closed().await)
    });

    let _entered = receiving.enter();
    let listening = endpoint(Some(server), socket)?;
    receiving.spawn(async move {
        let connection = listening.accept().await.expect("it is open").await?;
        for number in 0.. {
            log.delivered(number, &connection.accept_uni().await?.read_to_end(usize::MAX).await?);
        }
        anyhow::Ok(())
    });
    Ok(())
}
