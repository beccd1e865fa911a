package tidemill.bench;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/**
 * Runs SQL queries. It reads a request from each line of standard input, and answers with a line
 * that says how long the query took. Queries share the JVM, so they find Flink's code compiled.
 */
public final class SqlPeer {
    /**
     * @param tables a CREATE TABLE statement for each input
     * @param sink the options of the file system connector that takes the result
     * @param lastWindowMillis see {@link LastWindow#expect}
     */
    public record Request(
            Map<String, String> options,
            List<String> tables,
            String query,
            Map<String, String> sink,
            long lastWindowMillis) {}

    private SqlPeer() {}

    public static void main(String[] arguments) throws Exception {
        var json = new ObjectMapper();
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try {
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                System.out.println(run(json.readValue(line, Request.class)));
            }
        } catch (Exception failure) {
            failure.printStackTrace();
            // A thread left by the failed job would keep the driver waiting.
            System.exit(1);
        }
        System.exit(0);
    }

    private static String run(Request request) throws Exception {
        var options = Configuration.fromMap(request.options());
        var env = new StreamExecutionEnvironment(options);
        var settings = EnvironmentSettings.newInstance().withConfiguration(options).build();
        var tables = StreamTableEnvironment.create(env, settings);
        request.tables().forEach(tables::executeSql);

        var sink = TableDescriptor.forConnector("filesystem");
        request.sink().forEach(sink::option);
        var insert = tables.sqlQuery(request.query()).insertInto(sink.build());
        tables.createStatementSet().add(insert).attachAsDataStream();

        Stopwatch.reset();
        LastWindow.expect(request.lastWindowMillis());
        return Cluster.time(env.getStreamGraph().getJobGraph(), options);
    }
}
