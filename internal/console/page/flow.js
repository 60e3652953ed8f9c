// The view of one flow.

import {charts} from './charts.js';
import {$, h, notice, show} from './dom.js';
import {facts} from './facts.js';
import {ago, count, moment} from './format.js';
import {letters} from './letters.js';
import {bindFilter, href, idOf} from './route.js';
import {past, pill, toneOf} from './states.js';
import {tableList, tableStates} from './tables.js';
import {topology} from './topology.js';
import {drawTrace} from './tracing.js';

// pointer is where the mouse is across a chart, from 0 to 1, or null.
export function drawFlow(reply, route, live, pointer) {
  const {flow, now} = reply;
  $('board').hidden = !flow;
  if (!flow) {
    show($('name'), route.flow);
    show($('measured'));
    show($('verdict'), notice('calm', 'No such flow:',
      'this instance does not run it. The link may be for another instance or config.'));
    return;
  }
  const {state, measuredAt, reason, fix, since, instance} = flow.verdict;
  // The service keeps what it last knew of a flow, but gives a lag only while it measures.
  const measuring = live && flow.stages.some((stage) => stage.lag);
  const measured = flow.stages.every((stage) => stage.lag) ? 'Measured' : 'Partly measured';
  const last = measuredAt
    ? `Last measured at ${moment(measuredAt)}${live ? `, ${ago(measuredAt, now)}` : ''}`
    : 'Not measured yet';
  show($('name'), title(flow, flow.name, live));
  show($('measured'), measuring && measuredAt ? `${measured} ${ago(measuredAt, now)}` : last);
  const heading = [live ? state : past(state), instance && `in ${instance}`, since && `since ${moment(since)}`]
    .filter(Boolean).join(' ');
  show($('verdict'), reason && notice(live ? toneOf(state) : 'calm', `${heading}:`, reason, fix));
  show($('topology'), topology(flow, live));
  const figures = facts(flow);
  show($('facts'), figures.length > 0 && [!measuring && h('p.dated', `${last}:`), h(`dl${measuring ? '' : '.old'}`, figures)]);
  show($('readers'), readers(reply, live));
  show($('charts'), charts(flow, reply.history, pointer, live));
  $('tables').hidden = !reply.tables;
  show($('states'), reply.tables && tableStates(reply.tables, route, measuring));
  show($('listed'), reply.tables && tableList(reply.tables, route, measuring));
  show($('letters'), letters(flow, !measuring && last));
  $('tracing').hidden = !flow.traceable;
  if (flow.traceable) drawTrace(route, now, live);
}

const title = ({kind, verdict}, name, live) => [h('span.quiet', kind), ' ', name, ' ', pill(verdict.state, live)];

function readers({readers, moreReaders}, live) {
  return [
    readers.map((flow) => h('div.reader', {'data-key': idOf(flow)},
      h('h2', title(flow, h('a', {href: href(idOf(flow))}, flow.name), live)),
      topology(flow, live))),
    moreReaders > 0 && h('p.empty', h('a', {href: '#'}, `The overview has its ${count(moreReaders, 'other reader')}.`)),
  ];
}

// point is told where the mouse is across a chart.
export function listenToFlow(point) {
  bindFilter($('filter'), 'table');
  for (const type of ['pointermove', 'pointerleave']) {
    $('charts').addEventListener(type, ({target, clientX}) => {
      const box = target.closest('.plot')?.getBoundingClientRect();
      point(box ? Math.min(1, Math.max(0, (clientX - box.left) / box.width)) : null);
    });
  }
}
