// The page loads vendor/chart.umd.min.js before its own scripts.
declare const Chart: any;
