// The tables of a sink that merges. The service filters them, and sends one page.

import {fixLine, h, prose} from './dom.js';
import {duration, integer, moment} from './format.js';
import {chip, pager} from './lists.js';
import {changed} from './route.js';
import {pill} from './states.js';

// A table is behind whenever a record waits for its next merge, which is no trouble.
const tones = {stopped: 'bad', waiting: 'warn', behind: 'info', current: 'good'};

export function tableStates(page, route, measuring) {
  return Object.entries(tones).map(([state, tone]) => {
    const n = page.states[state];
    const chosen = state === route.query.state;
    return chip(`${integer(n)} ${state}`, n && measuring ? tone : 'calm',
      changed(route, {state: chosen ? null : state}), chosen, state);
  });
}

export function tableList(page, route, measuring) {
  if (page.matching === 0) return h('p.empty', 'No table matches.');
  return [
    h('table',
      h('thead', h('tr', ['Table', 'State', 'Behind', 'Records', 'Waits for'].map((title) => h('th', title)))),
      page.tables.map((table) => row(measuring ? table : {...table, lag: null}, measuring))),
    pager(page, 'table', route),
  ];
}

function row({table, state, lag, step, trouble}, measuring) {
  return h(`tbody.${tones[state]}`,
    h('tr',
      h('td.name', table),
      h('td', pill(state, measuring, tones[state])),
      h('td', lag?.records ? duration(lag.seconds) : '–'),
      h('td', lag ? `${lag.approximate ? '≤ ' : ''}${integer(lag.records)}` : 'unknown'),
      h('td', step)),
    trouble && h('tr.trouble', h('td', {colspan: 5},
      h('p', trouble.since && h('span.quiet', `Since ${moment(trouble.since)}: `), prose(trouble.reason)),
      fixLine(trouble.fix))));
}
