// A flow as a row of stores with the stages between them.

import {h, svg} from './dom.js';
import {amount, duration, integer} from './format.js';
import {pill} from './states.js';

// Unless the page is live, no rate and no lag is drawn.
export function topology({stores, stages, rates, verdict}, live) {
  const side = stages.findIndex((stage) => stage.from);
  const first = stores.length - 1 - stages.filter((stage) => !stage.from).length;
  const stageLink = (i) => link(stages[i], i, rates[i], verdict, live);
  const links = (i) => (i < first ? triggers(live && rates[0]) : stageLink(i - first));
  const steps = stores.flatMap((s, i) => (i > 0 ? [links(i - 1), store(s)] : store(s)));
  if (side >= 0) {
    const own = steps.splice(0, 2);
    steps.unshift(h('li.inputs', h('ol', own), h('ol', store(stages[side].from), stageLink(side))));
  }
  return h('ol.flow', steps);
}

function store({kind, title, names, count: total}) {
  return h('li.store',
    h('p.title', svg('svg', {class: 'icon', 'aria-hidden': true}, svg('use', {href: `#${kind.replace(' ', '-')}`})), title),
    h('ul', names.map((name) => h('li', name)), total > names.length && h('li.more', `+${integer(total - names.length)} more`)));
}

const wire = (moving) => h(`div.wire${moving ? '.moving' : ''}`);

const triggers = (rate) => h('li.link.triggers', h('div.above', h('p', 'triggers')), wire(rate > 0), h('div.below'));

function stateOf({report, copies}) {
  if (report) return report.state;
  if (copies === null) return 'not here';
  return copies === 0 ? 'not running' : 'in another instance';
}

function link(stage, position, rate, verdict, live) {
  const works = live && stage.report && stage.report.state !== 'standby';
  const late = live && verdict.state === 'behind' && verdict.stage === stage.kind;
  return h(`li.link.series${position}`, {'data-stage': stage.kind},
    h('div.above', h('p.title', stage.title ?? stage.kind), pill(stateOf(stage), live)),
    wire(works && rate > 0),
    h('div.below',
      h('p.rate', h('strong', works ? amount(rate) : '–'), ' records/s'),
      h(`p.lag${late ? '.late' : ''}`, lagText(live && stage.lag))));
}

function lagText(lag) {
  if (!lag) return 'lag unknown';
  if (lag.records === 0 && lag.seconds === 0) return 'lag 0';
  return `lag ${lag.approximate ? '≤ ' : ''}${amount(lag.records)} · ${duration(lag.seconds)}`;
}
