package tidemill.bench;

import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;

/**
 * Runs a job on a cluster inside this JVM. The time runs from when every task is up, with its state
 * back end open, to the job's result, so it leaves out the start-up and shutdown of all else.
 */
final class Cluster {
    private static final long POLL_MILLIS = 50;

    private Cluster() {}

    /** Returns the cost as JSON. */
    static String time(JobGraph job, Configuration options) throws Exception {
        var setup =
                new MiniClusterConfiguration.Builder()
                        .setConfiguration(options)
                        .setNumSlotsPerTaskManager(options.get(TaskManagerOptions.NUM_TASK_SLOTS))
                        .withRandomPorts()
                        .build();
        try (var cluster = new MiniCluster(setup)) {
            cluster.start();
            JobID id = cluster.submitJob(job).get().getJobID();
            var result = cluster.requestJobResult(id);
            while (!result.isDone() && !allTasksRun(cluster, id)) {
                Thread.sleep(POLL_MILLIS);
            }
            Stopwatch.start();
            // Throws if the job failed.
            result.get().toJobExecutionResult(Cluster.class.getClassLoader());
            return Stopwatch.elapsedAsJson();
        }
    }

    private static boolean allTasksRun(MiniCluster cluster, JobID id) throws Exception {
        int running = 0;
        for (var task : cluster.getExecutionGraph(id).get().getAllExecutionVertices()) {
            if (task.getExecutionState() != ExecutionState.RUNNING) {
                return false;
            }
            running++;
        }
        // A job has no tasks while it is being set up.
        return running > 0;
    }
}
