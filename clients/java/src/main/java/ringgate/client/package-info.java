/**
 * Sends records to Kafka through a ringgate gateway. Start at {@link ringgate.client.Client}.
 *
 * <h2>Duplicates</h2>
 *
 * <p>When a connection breaks after a request has left, nobody knows whether its records were
 * written. The client sends them again, which can write them twice. See {@link
 * ringgate.client.Config#sequenceHeader} and {@link ringgate.client.Config#resendUnknown}.
 */
package ringgate.client;
