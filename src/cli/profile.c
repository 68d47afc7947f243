// Shows where a step's time goes.
#include "cli/profile.h"

#include "cli/terminal.h"

typedef struct {
    const Op *op;
    double forward, backward;
} Total;

void print_profile(const Trainer *trainer, int64_t steps) {
    SCOPED_ARENA(scratch);
    const Graph *graph = trainer->session.graph;
    Total *totals = NEW(&scratch, Total, graph->nodes.count + 1); // ends with one that has no operation
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.items[i];
        Total *total = totals;
        while (total->op && total->op != node->op) total++;
        total->op = node->op;
        total->forward += node->seconds[0];
        total->backward += node->seconds[1];
    }
    double scale = 1e3 / (double)max64(1, steps);
    note("%-16s%10s%10s  (ms a step, in the first of %d lanes)", "operation", "forward", "backward",
         graph->lanes);
    for (const Total *total = totals; total->op; total++)
        note("%-16s%10.2f%10.2f", total->op->name, total->forward * scale, total->backward * scale);
    note("%-16s%20.2f", "optimiser", trainer->update_seconds * scale);
}
