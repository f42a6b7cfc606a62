// A core's cells, drawn over its picture in the colours of their grades.

import { strokeWithHalo } from "./viewer.js";

// Blue, yellow, orange and red, as in the report: see drawing/colours.py.
export const GRADE_COLOURS = ["#3d9be0", "#ffe629", "#ff8c00", "#c8001e"];
export const GRADE_NAMES = ["negative", "1+", "2+", "3+"];
const LEAST_RING_PX = 4; // a cell of a smaller radius is a dot, since a ring would be a blur
const LEAST_DOT_PX = 1.2;

/** How many of the thresholds a level of DAB reaches. It only colours: all scores come from the server. */
export function gradeOf(level, thresholdLevels) {
  return thresholdLevels.reduce((grade, threshold) => grade + (level >= threshold), 0);
}

/** `cells` has arrays `x`, `y` and `diameter` in µm, and `levels`. A ring leaves the cell's own stain to be seen. */
export function drawCells(context, viewer, cells, thresholdLevels) {
  const [width, height] = viewer.size;
  const byGrade = GRADE_COLOURS.map(() => []);
  cells.levels.forEach((level, index) => {
    const [x, y] = viewer.toScreen(cells.x[index], cells.y[index]);
    const radius = (cells.diameter[index] / 2) * viewer.scale;
    const isInView = x > -radius && y > -radius && x < width + radius && y < height + radius;
    if (isInView) byGrade[gradeOf(level, thresholdLevels)].push([x, y, radius]);
  });
  const areRings = (cells.typical_diameter / 2) * viewer.scale >= LEAST_RING_PX;
  byGrade.forEach((circles, grade) => {
    // One path of thousands of circles is drawn far more slowly than as many paths of one.
    for (const [x, y, radius] of circles) {
      context.beginPath();
      context.arc(x, y, areRings ? radius + 1 : Math.max(LEAST_DOT_PX, 0.7 * radius), 0, 2 * Math.PI);
      if (areRings) strokeWithHalo(context, GRADE_COLOURS[grade], 2);
      else Object.assign(context, { fillStyle: GRADE_COLOURS[grade] }).fill();
    }
  });
}
