import type { Race } from './compare.ts';

const COLORS = ['#2563eb', '#94a3b8', '#cbd5e1'];
const [WIDTH, LEFT, LONGEST_BAR, BAR, GAP] = [760, 210, 380, 18, 14];

/** Throughput as an SVG picture. Each workload has its own scale. */
export function barChart(races: readonly Race[]): string {
  const parts = [
    '<text x="16" y="26" font-weight="600">Requests per second (each workload on its own scale)</text>',
  ];
  let y = 44;
  for (const { workload, standings } of races) {
    const most = Math.max(...standings.map(({ flatOut }) => flatOut.perSecond));
    parts.push(`<text x="${LEFT - 10}" y="${y + 13}" text-anchor="end">${workload.title}</text>`);
    for (const [index, { name, flatOut }] of standings.entries()) {
      const length = Math.round((flatOut.perSecond / most) * LONGEST_BAR);
      const figure = flatOut.perSecond.toLocaleString('en', { maximumSignificantDigits: 3 });
      parts.push(
        `<rect x="${LEFT}" y="${y}" width="${length}" height="${BAR - 2}" rx="2" fill="${COLORS[index]}"/>`,
        `<text x="${LEFT + length + 6}" y="${y + 13}">${name} ${figure}</text>`,
      );
      y += BAR;
    }
    y += GAP;
  }
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${y}" font-family="sans-serif" font-size="13" fill="#0f172a">`,
    '<title>Throughput of Tensorlane, Triton and MLServer</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...parts,
    '</svg>\n',
  ].join('\n');
}
