// Starts the dashboard: hands each answer of the server to the views that draw it.

import { poll } from "./api.js";
import { showActivity } from "./views/activity.js";
import { showCharts } from "./views/charts.js";
import { showFigures } from "./views/figures.js";
import { showFindings } from "./views/findings.js";
import { showGraph } from "./views/graph.js";
import { showHeader, showUnreachable } from "./views/header.js";
import { offerStates, startLookup } from "./views/lookup.js";
import { showParts } from "./views/parts.js";

// The header comes first: it reveals the page, which the graph then measures.
const STATUS_VIEWS = [showHeader, showFindings, showFigures, showGraph, showParts, offerStates];

startLookup();
poll("status", 1000, (status) => STATUS_VIEWS.forEach((view) => view(status)), showUnreachable);
poll("history", 2000, showCharts);
poll("activity", 2000, showActivity);
