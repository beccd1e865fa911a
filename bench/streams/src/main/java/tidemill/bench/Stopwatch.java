package tidemill.bench;

import java.util.Locale;

/** Measures the wall clock, and the CPU time of this process and the broker, from the first bid. */
final class Stopwatch {
    private record Reading(long wallNanos, long cpuNanos, long brokerCpuNanos) {}

    private final ProcessHandle broker;
    private volatile Reading start;

    Stopwatch(long brokerPid) {
        broker = ProcessHandle.of(brokerPid).orElseThrow();
    }

    void startOnce() {
        if (!isRunning()) {
            synchronized (this) {
                if (!isRunning()) {
                    start = read();
                }
            }
        }
    }

    boolean isRunning() {
        return start != null;
    }

    String elapsedAsJson() {
        Reading now = read();
        return String.format(
                Locale.ROOT,
                "{\"seconds\":%f,\"cpu_seconds\":%f,\"broker_cpu_seconds\":%f}",
                (now.wallNanos - start.wallNanos) / 1e9,
                (now.cpuNanos - start.cpuNanos) / 1e9,
                (now.brokerCpuNanos - start.brokerCpuNanos) / 1e9);
    }

    private Reading read() {
        return new Reading(System.nanoTime(), cpuNanos(ProcessHandle.current()), cpuNanos(broker));
    }

    private static long cpuNanos(ProcessHandle process) {
        return process.info().totalCpuDuration().orElseThrow().toNanos();
    }
}
